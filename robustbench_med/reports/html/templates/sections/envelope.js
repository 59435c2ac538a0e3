section("envelope", ["model", "against", "hidden"], ({ charts }) => {
  const BAR = 0.045; // the room for one model's bar, as a share of a panel's height
  const methods = drawnMethods();
  const shownIn = (panel) => methods.flatMap((method) => panel.curves.filter((curve) => curve.method === method));
  const isBanded = (curve) => roleOf(curve.method) !== "other" && data.seeds[curve.method] === 1;

  // The metric's range, with room below it for the bars.
  function rangeOf(panels) {
    const curves = panels.flatMap(shownIn);
    const values = curves.flatMap((curve) => curve.figures.flatMap((figure) => (isBanded(curve) ? figure : [figure[0]])));
    const [low, high] = spanning([...values, ...curves.flatMap((curve) => curve.limits)]);
    const room = Math.min(0.5, BAR * Math.max(...panels.map((panel) => shownIn(panel).length)));
    return [low - ((high - low) * room) / (1 - room), high];
  }

  function reach(curve, height) {
    const color = lookOf(curve.method).color;
    const end = { color, size: [0, 9], symbol: curve.at_least ? "triangle-right" : "line-ns", line: { color, width: 1.5 }, opacity: 1 };
    const bar = { x: [curve.levels[0], curve.holds_to], y: [height, height], mode: "lines+markers", line: { color, width: 4 }, marker: end };
    const cross = { mode: "markers", marker: { symbol: "x-thin", size: 9, line: { color: colourOf("text"), width: 1.5 } } };
    return [
      ...(curve.holds_to == null ? [] : [bar]),
      ...(curve.crossing ? [{ x: [curve.crossing[0]], y: [curve.crossing[1]], ...cross }] : []),
    ].map((trace) => ({ ...trace, hoverinfo: "skip", cliponaxis: false }));
  }

  function drawPanel(panel, metricTitle, range) {
    const curves = shownIn(panel);
    const barHeight = (place) => range[0] + (range[1] - range[0]) * Math.min(BAR, 0.5 / curves.length) * (place + 0.7);
    const traces = [
      ...curves.filter(isBanded).map((curve) => band(roleOf(curve.method), curve.levels, curve.figures)),
      ...curves.map((curve, place) => lineOf(curve.method, curve.levels, curve.figures.map(([value]) => value), { curve: place })),
      ...curves.flatMap((curve, place) => reach(curve, barHeight(place))),
    ];
    const shapes = [...new Set(curves.flatMap((curve) => curve.limits))].map((limit) => ({
      type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line: { color: colourOf("muted"), width: 1, dash: "dash" },
    }));
    const xaxis = axis(asLabel(panel.unit), { range: spanning(curves.flatMap((curve) => curve.levels)), ...(panel.is_whole ? { dtick: 1 } : {}) });
    function read({ trace, index, x }) {
      const curve = curves[trace.curve];
      return [html("div", {}, swatch(curve.method), `${curve.name}, at ${x} (${panel.unit})`), describe(curve.figures[index])];
    }
    const layout = { xaxis, yaxis: axis("", { range }), shapes };
    return html("figure", {}, html("figcaption", {}, panel.title), chart({ label: `${metricTitle} under ${panel.title}`, traces, layout, read }));
  }

  const drawn = charts.flatMap(({ title, panels }) => {
    const filled = panels.filter((panel) => shownIn(panel).length);
    const range = rangeOf(filled);
    return filled.length ? [html("h3", {}, title), html("div", { class: "grid" }, ...filled.map((panel) => drawPanel(panel, title, range)))] : [];
  });
  return [data.methods.length > 1 && legendOf([...methods].reverse()), ...drawn];
});
