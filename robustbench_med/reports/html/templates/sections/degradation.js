section("degradation", ["metric", "model", "against", "hidden"], () => {
  const methods = drawnMethods();
  const banded = highlighted().filter((method) => data.seeds[method] !== 2);
  const panels = scopesByCorruption();
  const figuresOf = (method, scopes) => scopes.map((scope) => figureOf(method, scope, view.metric));
  const range = spanning([
    ...methods.flatMap((method) => figuresOf(method, panels.flat()).map((figure) => figure?.[0])),
    ...banded.flatMap((method) => figuresOf(method, panels.flat()).flatMap((figure) => figure?.slice(2) ?? [])),
  ]);

  function valuesAt(scope, lit) {
    const badness = (method) => badnessOf(data.metrics[view.metric], figureOf(method, scope, view.metric)[0]);
    const known = methods.filter((method) => figureOf(method, scope, view.metric)).sort((a, b) => badness(a) - badness(b));
    const { title, severity, sweep, unit } = data.scopes[scope];
    const where = sweep || unit || scope === cleanScope ? title : `${data.scopes[scope].group}, severity ${severity}`;
    return [html("div", {}, `${where}: ${data.metrics[view.metric].title}`), methodsAtPoint(known, lit, (method) => described(method, scope, view.metric))];
  }

  function panel(scopes) {
    const { group, sweep, unit, harmless } = data.scopes[scopes.at(-1)];
    const x = scopes.map((scope) => (unit && scope === cleanScope ? harmless : data.scopes[scope].severity));
    const seers = everyMethod.filter((method) => data.marks[method][scopes.at(-1)].includes("‡")).map((method) => data.methods[method]);
    const traces = [
      ...banded.map((method) => band(roleOf(method), x, figuresOf(method, scopes))),
      ...methods.map((method) => lineOf(method, x, figuresOf(method, scopes).map((figure) => figure?.[0] ?? null), { connectgaps: Boolean(unit) })),
    ];
    const layout = { xaxis: axis(unit ? asLabel(unit) : sweep ? "σ" : "Severity", { range: spanning(x), ...(sweep || unit ? {} : { tickvals: x }) }), yaxis: axis("", { range }) };
    const read = ({ trace, index }) => valuesAt(scopes[index], trace.meta);
    const caption = html("figcaption", {}, group, seers.length ? html("span", { class: "note" }, ` ‡ seen by ${seers.join(", ")}`) : null);
    return html("figure", {}, caption, chart({ label: `${headingOf(view.metric)} under ${group}`, traces, layout, read }));
  }

  const legend = everyMethod.map((method) => {
    const isHidden = view.hidden.includes(method);
    const onchange = () => choose({ hidden: isHidden ? view.hidden.filter((each) => each !== method) : [...view.hidden, method] });
    const box = html("input", {
      type: "checkbox", checked: methods.includes(method), disabled: roleOf(method) !== "other",
      "aria-label": `Show ${data.methods[method]}`, "data-key": `show ${method}`, onchange,
    });
    return html("span", { class: methods.includes(method) ? null : "hint" }, box, methodButton(method, "legend", swatch(method)));
  });
  return [legend.length > 1 && html("div", { class: "legend" }, ...legend), html("div", { class: "grid" }, ...panels.map(panel))];
});
