section("heatmap", ["metric", "model", "scope"], ({ ramp, strips }) => {
  const scopes = strips.flatMap(({ rows }) => rows.flatMap((row) => row.scopes)).filter((scope) => scope != null);
  const values = everyMethod.flatMap((method) => scopes.map((scope) => figureOf(method, scope, view.metric)?.[0])).filter((value) => value != null);
  const badness = (value) => badnessOf(data.metrics[view.metric], value);
  const [best, worst] = [Math.min(...values.map(badness)), Math.max(...values.map(badness))];

  function cell(scope) {
    if (scope == null) return "";
    const value = figureOf(view.model, scope, view.metric)?.[0];
    if (value == null) return "n/a";
    const good = (worst - badness(value)) / (worst - best || 1);
    const style = `background:${ramp[Math.round(good * (ramp.length - 1))]};color:${good > 0.45 ? "#000" : "#fff"}`;
    const text = format(value) + data.marks[view.model][scope];
    const about = { "aria-label": `${data.scopes[scope].title}: ${text}`, "aria-pressed": `${scope === view.scope}` };
    return html("button", { style, ...about, "data-key": `cell ${scope}`, onclick: () => choose({ scope }) }, text);
  }

  // Each fault has a table of its own, since its levels are in its own unit. All have as many columns.
  const columns = Math.max(...strips.map(({ heads }) => heads.length - 1));
  const filled = (cells) => [...cells, ...Array(columns - cells.length).fill("")];
  return strips.map(({ heads: [stub, ...steps], rows }) =>
    table([stub, ...filled(steps)], rows.map((row) => ({ name: row.name, cells: filled(row.scopes.map(cell)) })), "heat"),
  );
});
