section("by_class", ["model", "scope", "sort_classes"], ({ names, noun, families, weakest, thresholds }) => {
  const sorting = sortingOf("sort_classes", ["name", ...families], null);
  const figure = (name, family) => figureOf(view.model, view.scope, `${family}_${name}`);
  const badness = (name) => (figure(name, sorting.key) ? badnessOf(data.metrics[sorting.key], figure(name, sorting.key)[0]) : -Infinity);
  const order = [...names];
  if (sorting.key) order.sort((a, b) => (sorting.key === "name" ? a.localeCompare(b) : badness(b) - badness(a) || 0));
  const heads = [
    sorting.head("name", capitalised(noun), true),
    ...(thresholds ? ["Threshold"] : []),
    ...families.map((family) => sorting.head(family, `${data.metrics[family].title} ${data.metrics[family].arrow}`, data.metrics[family].higher)),
  ];
  const cellsOf = (name) => [
    ...(thresholds ? [thresholds[view.model][names.indexOf(name)]] : []),
    ...families.map((family) => describeClass(figure(name, family), weakest[family][view.model][view.scope].includes(name))),
  ];
  return [table(heads, (sorting.reversed ? order.reverse() : order).map((name) => ({ name, cells: cellsOf(name) })))];
});
