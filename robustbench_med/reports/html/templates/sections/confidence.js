section("confidence", ["model", "against", "scope"], ({ curves, stored, risk_of: riskOf, unit: counted, one }) => {
  if (!stored) return [note("The reliability diagram and the risk–coverage curve are left out: they need the run folders, and a results.csv does not hold them.")];
  if (data.scopes[view.scope].mean) return [note(ONE_CONDITION)];
  const curvesOf = (method) => curves[method][view.scope];
  if (!curvesOf(view.model)) return [note("This method was not evaluated under this condition.")];
  const key = (methods) => data.methods.length > 1 ? legendOf(methods) : null;
  const unit = { range: [0, 1.02] };

  const [stated, observed] = riskOf ? ["risk", "positive"] : ["confidence", "right"];
  const { counts } = curvesOf(view.model);
  const total = counts.reduce((sum, count) => sum + count);
  const pair = highlighted().filter(curvesOf);
  const reliability = chart({
    label: "Reliability diagram",
    height: 290,
    traces: [
      { type: "bar", x: counts.map((_, bin) => (bin + 0.5) / counts.length), y: counts.map((count) => count / total), marker: { color: colourOf("other") }, opacity: 0.35, hoverinfo: "skip" },
      { ...line("other", [0, 1], [0, 1], { markers: false }), hoverinfo: "skip" },
      ...[...pair].reverse().map((method) => lineOf(method, curvesOf(method).confidence, curvesOf(method).accuracy, { connectgaps: true })),
    ],
    layout: { xaxis: axis(`Stated ${stated}`, unit), yaxis: axis(`Share that is ${observed}`, unit), bargap: 0.1 },
    read: ({ trace: { meta: method }, index: bin, x, y }) => {
      const count = Math.round(curvesOf(method).counts[bin]);
      const cases = count ? countOf(count, one, counted) : `Under 1 ${one}`;
      return [named(method), html("div", {}, `${cases}: ${stated} ${format(x)}, ${observed} ${format(y)}`)];
    },
  });

  const reading = riskOf
    ? `The ${counted} are grouped by their risk of ${riskOf}. An honest model lies on the diagonal: of those that it gives a risk of 20%, 20% are positive. ` +
      "Below the diagonal its risks are too high, and above it too low."
    : `The ${counted} are grouped by the confidence that the model states. An honest model lies on the diagonal: of those that it is 80% sure of, 80% are right. ` +
      "Below the diagonal it is too sure, and above it too timid.";
  const diagram = html("figure", {}, html("figcaption", {}, "Reliability diagram"), key(pair), reliability,
    note(`${reading} The bars are the shares of the ${counted}, so a point above a low bar rests on few.`));
  return [diagram];
});
