// The view's `sort` is "SCOPE:METRIC" or "name", with a minus before it for the reverse order.
section("ranking", ["metric", "scope", "model", "against", "sort"], ({ columns: usual }) => {
  const keyOf = ([scope, metric]) => `${scopeKeys[scope]}:${metric}`;
  const chosen = [view.scope, view.metric];
  const columns = usual.map(keyOf).includes(keyOf(chosen)) ? usual : [...usual, chosen];
  const underCorruption = usual.find(([scope]) => data.scopes[scope].mean);
  const asked = view.sort?.replace(/^-/, "");
  const isKnown = asked === "name" || columns.map(keyOf).includes(asked);
  const sort = isKnown ? asked : keyOf(columns === usual && underCorruption ? underCorruption : chosen);
  const reversed = isKnown && view.sort.startsWith("-");

  const hasCollapsed = (method, scope) => data.marks[method][scope].includes("†");
  function badness(method, [scope, metric]) {
    const figure = figureOf(method, scope, metric);
    return figure ? badnessOf(data.metrics[metric], figure[0]) : Infinity;
  }
  // As in the LaTeX tables: by the printed figures, and none if all are equal.
  function bestOf(column) {
    const field = everyMethod.filter((method) => !hasCollapsed(method, column[0]) && badness(method, column) < Infinity);
    const printed = field.map((method) => Number(badness(method, column).toFixed(3)));
    const allEqual = new Set(printed).size < 2 && !everyMethod.some((method) => hasCollapsed(method, column[0]));
    return allEqual || !data.metrics[column[1]].ranks ? [] : field.filter((_, index) => printed[index] === Math.min(...printed));
  }
  const by = columns.find((column) => keyOf(column) === sort);
  const order = [...everyMethod].sort((a, b) =>
    by ? hasCollapsed(a, by[0]) - hasCollapsed(b, by[0]) || badness(a, by) - badness(b, by) || a - b
       : data.methods[a].localeCompare(data.methods[b]),
  );

  function head(key, words, rises, ...lines) {
    const onclick = () => choose({ sort: key === sort && !reversed ? `-${key}` : key });
    const sorted = key === sort && (rises !== reversed ? "ascending" : "descending");
    return html("th", { scope: "col", "aria-sort": sorted, "data-head": words }, html("button", { "data-key": `sort ${key}`, onclick }, ...lines));
  }
  const heads = columns.map(([scope, metric]) =>
    head(keyOf([scope, metric]), `${data.scopes[scope].title}: ${headingOf(metric)}`, !data.metrics[metric].higher,
      `${data.scopes[scope].title}:`, html("br"), headingOf(metric)),
  );
  const best = columns.map(bestOf);
  const rows = (reversed ? order.reverse() : order).map((method) => ({
    name: methodButton(method, "rank"),
    role: roleOf(method),
    cells: columns.map((column, index) => described(method, ...column, { best: best[index].includes(method) })),
  }));
  const anyCollapsed = columns.some(([scope]) => everyMethod.some((method) => hasCollapsed(method, scope)));
  return [
    table([head("name", "Method", true, "Method"), ...heads], rows),
    anyCollapsed && note("† Nearly all its predictions are one class (in a mean, under at least half of the conditions), so it is not ranked there."),
  ];
});
