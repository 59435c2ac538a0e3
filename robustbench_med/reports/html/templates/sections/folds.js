section("folds", ["metric", "model", "against", "scope"], ({ spreads }) => {
  const rows = everyMethod.map((method) => ({
    name: data.methods[method],
    role: roleOf(method),
    cells: [described(method, view.scope, view.metric), describe(spreads[method][view.scope][view.metric])],
  }));
  return [table(["Method", "Pooled", "Mean ± deviation over the folds"], rows)];
});
