section("external", ["metric", "model", "against", "scope"], ({ first, others }) => {
  if (data.scopes[view.scope].mean) return [note(ONE_CONDITION)];
  const rows = everyMethod.flatMap((method) => [
    { name: data.methods[method], role: roleOf(method), cells: [first, described(method, view.scope, view.metric), ""] },
    ...others.map(({ title, cells }) => {
      const cell = cells[method][view.scope];
      const [figure, gap, isClear] = cell?.[view.metric] ?? [];
      const difference = html("span", { class: isClear ? "mark" : null }, describeGap(gap));
      return { name: data.methods[method], role: roleOf(method), cells: [title, ...(cell ? [describe(figure), difference] : ["not tested", ""])] };
    }),
  ]);
  return [table(["Method", "Test set", "Value", "Difference"], rows)];
});
