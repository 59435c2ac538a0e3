section("learning_curve", ["metric", "model", "against", "scope"], ({ curves }) => {
  const inPerCent = (share) => `${Number((100 * share).toPrecision(4))}%`;
  const figuresOf = (methods) => methods.map((method) => figureOf(method, view.scope, view.metric));
  const hasBand = (methods) => methods.every((method) => data.seeds[method] !== 2);
  const range = spanning(curves.flatMap(({ methods }) =>
    figuresOf(methods).flatMap((figure) => [figure?.[0], ...(figure && hasBand(methods) ? figure.slice(2) : [])])));

  function panel({ name, shares, methods }) {
    const role = ["chosen", "against"].find((wanted) => methods.some((method) => roleOf(method) === wanted)) ?? "other";
    const [x, figures] = [shares.map(Math.log10), figuresOf(methods)];
    return html("figure", {}, html("figcaption", {}, name), chart({
      label: `${headingOf(view.metric)} of ${name}, by the share of the training images`,
      traces: [...(hasBand(methods) ? [band(role, x, figures)] : []), line(role, x, figures.map((figure) => figure?.[0] ?? null))],
      layout: {
        xaxis: axis("Share of the training images", { range: spanning(x), tickvals: x, ticktext: shares.map(inPerCent) }),
        yaxis: axis("", { range }),
      },
      read: ({ index }) => [
        html("div", {}, `${inPerCent(shares[index])} of the training images`),
        described(methods[index], view.scope, view.metric),
      ],
    }));
  }
  return [html("div", { class: "grid" }, ...curves.map(panel))];
});
