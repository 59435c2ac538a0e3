section("controls", ["metric", "scope", "model", "against"], ({ many, conditions, against }) => {
  // An option is [the value of the choice, its text].
  function select(label, choice, options) {
    const onchange = (event) => choose({ [choice]: options[event.target.selectedIndex][0] });
    const nodes = options.map(([value, text]) => html("option", { selected: value === view[choice] }, text));
    const id = choice === "scope" ? "condition" : choice;
    return html("label", {}, label, html("select", { id, "data-key": id, onchange }, ...nodes));
  }
  const methods = data.methods.map((name, method) => [method, name]);
  return [
    many && select("Method", "model", methods),
    against && select("Against", "against", methods.filter(([, name]) => data.references.includes(name))),
    select("Metric", "metric", Object.entries(data.metrics).map(([key, metric]) => [key, metric.words])),
    conditions && select("Condition", "scope", data.scopes.map((scope, index) => [index, scope.title])),
  ];
});
