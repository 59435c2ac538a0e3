section("subgroups", ["metric", "model", "scope"], ({ sizes, n, cells }) => {
  const own = cells[view.model][view.scope];
  if (!own) return [note(data.scopes[view.scope].mean ? ONE_CONDITION : "This method was not evaluated under this condition.")];
  const whole = figureOf(view.model, view.scope, view.metric);
  const found = own.map((cell) => cell.metrics[view.metric] ?? []);
  const [start, end] = spanning([whole, ...found.map(([figure]) => figure)].flatMap((figure) => (figure ? [figure[0], figure[2], figure[3]] : [])));
  const share = (value) => (100 * (value - start)) / (end - start);

  function drawn(figure) {
    const [mean, , low, high] = figure ?? [];
    return html("div", { class: "forest", "aria-hidden": "true" },
      whole ? html("span", { class: "whole", style: `left:${share(whole[0])}%` }) : null,
      low != null ? html("span", { class: "span", style: `left:${share(low)}%;right:${100 - share(high)}%` }) : null,
      figure ? html("span", { class: low == null ? "point few" : "point", style: `left:${share(mean)}%` }) : null);
  }

  function remark([figure, gap], { worst }) {
    if (!figure || (figure[2] == null && whole?.[2] != null)) return "too small";
    const words = [worst.includes(view.metric) && "the worst of its column", isClear(gap) && "differs from the rest"].filter(Boolean).join("; ");
    return html("span", { class: isClear(gap) ? "mark" : null }, words);
  }

  const rows = sizes.map(([name, size], index) => ({
    name, cells: [size.toLocaleString("en"), drawn(found[index][0]), describe(found[index][0]), describeGap(found[index][1]), remark(found[index], own[index])],
  }));
  const all = { name: `All ${data.counted}`, role: "chosen", cells: [n.toLocaleString("en"), drawn(whole), describe(whole), "", ""] };
  return [table(["Subgroup", data.counted.replace(/^./, (letter) => letter.toUpperCase()), "", "Value", "Gap to the rest", ""], [all, ...rows])];
});
