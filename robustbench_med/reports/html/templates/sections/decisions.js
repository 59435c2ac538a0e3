section("decisions", ["model", "against", "scope"], ({ curves, stored, rates, grid, thresholds, classes }) => {
  if (!stored) return [note("The curves are left out: they need the run folders, and a results.csv does not hold them.")];
  const own = curves[view.model][view.scope];
  if (!own) return [note(data.scopes[view.scope].mean ? ONE_CONDITION : "The curves need images of both classes under this condition.")];
  const unit = { range: [-0.02, 1.02] };
  const pair = highlighted().filter((method) => curves[method][view.scope]).reverse();
  const key = data.methods.length > 1 ? () => legendOf([...pair].reverse()) : () => null;
  const valueOf = (scope, metric) => figureOf(view.model, scope, metric)?.[0] ?? null;
  const curveOf = (method, x, name) => lineOf(method, x, curves[method][view.scope][name], { markers: false });
  const figure = (title, legend, words, settings) =>
    html("figure", {}, html("figcaption", {}, title), legend, chart({ label: title, height: 320, ...settings }), note(words));

  // `place` gives a scope's operating point. Each corruption's trail starts at the clean one.
  function withTrails(title, name, labels, place) {
    const points = (scopes, more) => ({
      x: scopes.map((scope) => place(scope)[0]), y: scopes.map((scope) => place(scope)[1]), customdata: scopes, cliponaxis: false, ...more,
    });
    const trail = (scopes) => points(scopes, { mode: "lines+markers", line: { color: colourOf("other"), width: 1 }, marker: { size: 6 } });
    const marked = (scope, marker) => points([scope], { mode: "markers", marker: { color: colourOf("chosen"), ...marker } });
    return figure(title, key(), "The diamond is the threshold on clean images. Each grey trail is where one corruption moves it, severity by severity; a ring marks the chosen condition. Point at one for its name.", {
      traces: [
        ...pair.map((method) => ({ ...curveOf(method, rates, name), hoverinfo: "skip" })),
        ...scopesByCorruption().map(trail),
        ...(cleanScope >= 0 ? [marked(cleanScope, { symbol: "diamond", size: 12 })] : []),
        ...(view.scope !== cleanScope ? [marked(view.scope, { symbol: "circle-open", size: 14, line: { width: 2 } })] : []),
      ],
      layout: { xaxis: axis(labels[0], unit), yaxis: axis(labels[1], unit) },
      read: ({ trace: { customdata: scopes }, index }) => [
        data.scopes[scopes[index]].title,
        table([], ["sensitivity", "specificity", "ppv"].map((metric) => ({ name: data.metrics[metric].words, cells: [described(view.model, scopes[index], metric)] })), ""),
      ],
    });
  }

  const shapes = thresholds[view.model].map((x) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: colourOf("other"), width: 1.5, dash: "dot" } }));
  const top = 1.1 * Math.max(0.01, own.benefit_of_all[0], ...pair.flatMap((method) => curves[method][view.scope].benefit));
  const decision = figure("Decision curve", key(), "Net benefit is the true positives per case, less the false ones at the price that a threshold implies. A model is of use where it is above both grey lines: flagging all, and flagging none. The dotted line is its threshold.", {
    traces: [
      line("other", grid, own.benefit_of_all, { markers: false }), line("other", grid, grid.map(() => 0), { markers: false }),
      ...pair.map((method) => curveOf(method, grid, "benefit")),
    ],
    layout: { xaxis: axis("Threshold", unit), yaxis: axis("Net benefit", { range: [-0.25 * top, top] }), shapes },
    read: ({ index }) => [
      `At a threshold of ${grid[index].toFixed(2)}`,
      table([], [
        ...pair.map((method) => ({ name: data.methods[method], cells: [format(curves[method][view.scope].benefit[index])] })),
        { name: "flag all", cells: [format(own.benefit_of_all[index])] },
      ], ""),
    ],
  });

  const width = 1 / own.positives.length;
  const sides = [["other", own.negatives], ["chosen", own.positives]];
  const names = html("div", { class: "legend" }, ...sides.map(([role], label) => html("span", {}, html("span", { class: `patch ${role}` }), classes[label])));
  const risks = figure("Risks by outcome", names, "Each class's bars sum to 1. Cases at or to the right of the dotted threshold are flagged.", {
    traces: sides.map(([role, y]) => ({ type: "bar", x: y.map((_, bin) => (bin + 0.5) * width), y, opacity: 0.6, marker: { color: colourOf(role) } })),
    layout: { xaxis: axis("Risk", unit), yaxis: axis("Share of the class"), shapes, barmode: "overlay", bargap: 0.05 },
    read: ({ index: bin }) => [
      `Risks of ${(bin * width).toFixed(2)} to ${((bin + 1) * width).toFixed(2)}`,
      table([], sides.map(([, shares], label) => ({ name: classes[label], cells: [percent(shares[bin])] })), ""),
    ],
  });
  const falseAlarms = (scope) => (valueOf(scope, "specificity") == null ? null : 1 - valueOf(scope, "specificity"));
  return [
    withTrails("ROC curve", "roc", ["1 − specificity", "Sensitivity"], (scope) => [falseAlarms(scope), valueOf(scope, "sensitivity")]),
    withTrails("Precision–recall curve", "precision", ["Sensitivity (recall)", "PPV (precision)"], (scope) => [valueOf(scope, "sensitivity"), valueOf(scope, "ppv")]),
    decision,
    risks,
  ];
});
