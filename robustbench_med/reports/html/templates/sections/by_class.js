section("by_class", ["model", "scope"], ({ names, families }) => [
  table(["Class", ...families.map(headingOf)], names.map((name) => ({
    name, cells: families.map((family) => describe(figureOf(view.model, view.scope, `${family}_${name}`))),
  }))),
]);
