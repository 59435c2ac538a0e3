section("heatmap", ["metric", "model", "scope"], ({ ramp }) => {
  const scopes = data.scopes.flatMap((scope, index) => (scope.mean || scope.sweep || index === cleanScope ? [] : [index]));
  const distinct = (key) => [...new Set(scopes.map((scope) => data.scopes[scope][key]))];
  const steps = distinct("severity").sort((a, b) => a - b);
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

  const rows = distinct("corruption").map((name) => {
    const own = scopes.filter((scope) => data.scopes[scope].corruption === name);
    return { name: data.scopes[own[0]].group, cells: steps.map((step) => cell(own.find((scope) => data.scopes[scope].severity === step))) };
  });
  return [table(["Severity", ...steps.map(String)], rows, "heat")];
});
