section("uncertainty", ["model", "against", "scope", "hidden"], ({ risks, coverages, columns, classes, short, mark, meaning, sentences }) => {
  const hasCut = columns.includes("answered");
  const titleOf = (scope) => data.scopes[scope].title;
  const shareAxis = () => axis(`Share of ${data.counted} answered`, { range: [0, 1.02] });
  const errorAxis = () => axis("Error among the answered", { rangemode: "tozero" });
  const captioned = (caption, ...content) => html("figure", {}, html("figcaption", {}, caption), ...content);

  // The share answered and the error among those; null where no case is answered.
  function cutOf(method, scope) {
    const [answered, accuracy] = ["answered", "accuracy"].map((key) => figureOf(method, scope, key)?.[0]);
    return answered == null || accuracy == null ? null : [answered, 1 - accuracy];
  }
  const diamond = (role, [x, y], rest) =>
    ({ x: [x], y: [y], mode: "markers", marker: { symbol: "diamond", size: 12, color: colourOf(role) }, cliponaxis: false, ...rest });

  function curves() {
    if (!risks.flat().some(Boolean)) return null;
    if (data.scopes[view.scope].mean) return note(ONE_CONDITION);
    const methods = drawnMethods().filter((method) => risks[method][view.scope]);
    if (!methods.includes(view.model)) return note("This method has no answer under this condition, and so no curve.");
    const pair = highlighted().filter((method) => methods.includes(method));
    const cuts = pair.filter((method) => cutOf(method, view.scope));
    const drawn = chart({
      label: "Risk and coverage",
      height: 290,
      traces: [
        ...methods.map((method) => lineOf(method, coverages, risks[method][view.scope])),
        ...cuts.map((method) => diamond(roleOf(method), cutOf(method, view.scope), { hoverinfo: "skip" })),
      ],
      layout: { xaxis: shareAxis(), yaxis: errorAxis() },
      read: ({ trace, index }) => [
        html("div", {}, `Error with ${percent(coverages[index])} answered`),
        methodsAtPoint([...methods].reverse(), trace.meta, (method) => format(risks[method][view.scope][index])),
      ],
    });
    return captioned(`Risk and coverage: ${titleOf(view.scope)}`, data.methods.length > 1 ? legendOf([...methods].reverse()) : null, drawn, note(
      `The error if the least confident ${data.counted} are passed to a person. The lower the curve, the better the model knows when it is wrong.` +
      (hasCut ? " The large diamond is the chosen cut." : "")));
  }

  function movesOfCut() {
    const trails = scopesByCorruption().map((scopes) => scopes.filter((scope) => cutOf(view.model, scope))).filter((scopes) => scopes.length);
    if (!hasCut || !trails.length) return null;
    const cleanRisks = risks[view.model][cleanScope];
    const cleanCut = cleanScope >= 0 && cutOf(view.model, cleanScope);
    const trail = (scopes) => {
      const [x, y] = [0, 1].map((side) => scopes.map((scope) => cutOf(view.model, scope)[side]));
      const isChosen = view.scope !== cleanScope && scopes.includes(view.scope);
      const isNamed = isChosen || trails.length <= 6;
      const text = scopes.map((scope, step) => (isNamed && step === scopes.length - 1 ? asLabel(data.scopes[scope].group) : ""));
      const drawn = line(isChosen ? "chosen" : "other", x, y, { customdata: scopes, text, textposition: x.at(-1) < 0.5 ? "top right" : "top left" });
      return { ...drawn, mode: "lines+markers+text", marker: { ...drawn.marker, size: 6 } };
    };
    const drawn = chart({
      label: "Where each corruption moves the cut",
      height: 290,
      traces: [
        cleanRisks && { ...line("chosen", coverages, cleanRisks, { markers: false, hoverinfo: "skip" }), opacity: 0.4 },
        ...trails.map(trail),
        cleanCut && diamond("chosen", cleanCut, { customdata: [cleanScope] }),
      ].filter(Boolean),
      layout: { xaxis: shareAxis(), yaxis: errorAxis() },
      read: ({ trace, index, x, y }) => [html("div", {}, `${titleOf(trace.customdata[index])}: ${percent(x)} answered, error ${format(y)}`)],
    });
    return captioned("Where each corruption moves the cut", drawn, note(
      "Each trail leaves the clean cut, on the clean curve, at rising severities. A move to the left defers more cases. A move up is damage that deferral does not catch."));
  }

  // A row for clean images, for each mean and for each corruption's severities. A long table starts folded.
  function byCondition(caption, heads, cellOf, remark) {
    const rows = data.scopes.map((_, scope) => ({
      name: `${titleOf(scope)} ${data.marks[view.model][scope]}`.trim(),
      role: scope === view.scope ? "chosen" : null,
      cells: heads.map(([, key]) => cellOf(scope, key)),
    }));
    const content = [table(["Condition", ...heads.map(([head]) => head)], rows), note(remark)];
    if (rows.length > 16) return html("details", {}, html("summary", {}, caption), ...content);
    return html("div", {}, html("h3", {}, caption), ...content);
  }
  const plain = (scope, key) => describe(figureOf(view.model, scope, key));
  const marked = (scope, key) =>
    short[view.model][scope].includes(key)
      ? html("div", { class: "failed" }, describe(figureOf(view.model, scope, key), { marks: mark }))
      : plain(scope, key);

  const explained = columns.filter((key) => key !== "accuracy").map((key) => `${data.metrics[key].title}: ${data.metrics[key].meaning}`);
  return [
    sentences[view.model].length && html("ul", {}, ...sentences[view.model].map((sentence) => html("li", {}, sentence))),
    html("div", { class: "pair" }, curves(), movesOfCut()),
    columns.length && byCondition("Under each condition", columns.map((key) => [`${data.metrics[key].title} ${data.metrics[key].arrow}`, key]), plain,
      explained.join(" ")),
    classes.length && byCondition("Conformal coverage by class", classes.map(([name, key]) => [name ?? "All", key]), marked,
      `${data.metrics.coverage.meaning} ${meaning}`),
  ];
});
