section("classes", ["model", "against", "scope"], ({ names, matrices, left_out: leftOut, weakest }) => {
  const MOST_MISTAKES = 8;
  const MOST_WITH_COUNTS = 12;
  const count = (value) => Number(value.toFixed(1)).toString();
  const recall = html("div", { id: "recall" },
    html("h3", {}, `Recall: the share of a class's ${data.counted} that are found`),
    table(["Class", ...highlighted().map((method) => data.methods[method])],
      names.map((name) => ({ name, cells: highlighted().map((method) => describeClass(figureOf(method, view.scope, `recall_${name}`), weakest[method][view.scope].includes(name))) }))),
  );
  const matrix = matrices[view.model][view.scope];
  if (!matrix) {
    const reason = leftOut || (data.scopes[view.scope].mean ? "it is of one condition, not of a mean" : "this method was not evaluated under this condition");
    return [recall, note(`The confusion matrix is left out: ${reason}.`)];
  }

  const totals = matrix.map((row) => row.reduce((sum, each) => sum + each) || 1);
  const places = names.map((_, index) => index);
  const isLarge = names.length > MOST_WITH_COUNTS;
  const isCramped = isLarge && document.documentElement.clientWidth < 180 + 13 * names.length;
  const labels = names.map((name) => asLabel(name.length > 18 ? `${name.slice(0, 9)}…${name.slice(-8)}` : name));
  const ticks = { tickvals: places, ticktext: labels, showgrid: false, ticks: "" };
  const picture = chart({
    label: "Confusion matrix",
    height: 110 + names.length * (isLarge ? 15 : 30),
    traces: [{
      type: "heatmap", x: places, y: places, z: matrix.map((row, label) => row.map((each) => each / totals[label])), zmin: 0, zmax: 1,
      colorscale: [[0, "rgba(31,120,209,0.04)"], [0.1, "rgba(31,120,209,0.25)"], [1, "rgba(31,120,209,0.8)"]], showscale: false, xgap: 1, ygap: 1,
      text: matrix.map((row) => row.map((each) => (each ? `${Math.round(each) || "&lt;1"}` : ""))), texttemplate: isLarge ? "" : "%{text}",
    }],
    layout: {
      xaxis: axis(isCramped ? "Prediction, in the same order" : "Prediction", { ...ticks, showticklabels: !isCramped, ...(isLarge ? { tickangle: -90 } : {}) }),
      yaxis: axis("Label", { ...ticks, autorange: "reversed" }),
    },
    read: ({ x, y, z }) => [`${names[y]} taken for ${names[x]}: ${count(matrix[y][x])} of its ${data.counted}, ${percent(z)}`],
  });
  const mistakes = places.flatMap((label) => places.map((taken) => [label, taken, matrix[label][taken]]))
    .filter(([label, taken, images]) => label !== taken && images).sort((a, b) => b[2] - a[2]).slice(0, MOST_MISTAKES)
    .map(([label, taken, images]) => ({ name: `${names[label]} → ${names[taken]}`, cells: [count(images), percent(images / totals[label])] }));
  const confusion = html("div", { id: "confusion", style: isLarge ? "grid-column:1/-1" : null },
    html("figure", {}, html("figcaption", {}, "Confusion matrix"), picture,
      note(`Stronger colour is a larger share of the label's ${data.counted}.` + (data.seeds[view.model] > 1 ? " Counts are means over seeds." : ""))),
    ...(mistakes.length && names.length > 2 ? [html("h3", {}, "The most frequent mistakes"), table(["Label → prediction", capitalised(data.counted), "Of the class"], mistakes, "")] : []),
  );
  return [recall, confusion];
});
