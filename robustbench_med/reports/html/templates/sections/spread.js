section("spread", ["model", "against", "scope", "hidden"], ({ quantiles, shares }) => {
  if (data.scopes[view.scope].mean) return [note(ONE_CONDITION)];
  const methods = drawnMethods().filter((method) => quantiles[method][view.scope]);
  const at = (method, place) => format(quantiles[method][view.scope][place]);
  const marks = [0, 5, 25, 50];
  const picture = chart({
    label: "The spread of Dice",
    height: 260,
    traces: methods.map((method) => lineOf(method, shares, quantiles[method][view.scope])),
    layout: { xaxis: axis("Share of images", { range: [-0.02, 1.02] }), yaxis: axis("Dice", { range: [-0.02, 1.02] }) },
    read: ({ trace, index }) => [
      `The worst ${percent(shares[index])} of the images reach at most`,
      methodsAtPoint([...methods].reverse(), trace.meta, (method) => at(method, index)),
    ],
  });
  const rows = [...methods].reverse().map((method) => ({ name: named(method), cells: marks.map((place) => at(method, place)) }));
  return [html("figure", {}, picture), table(["Method", "Worst", "5th percentile", "25th", "Median"], rows)];
});
