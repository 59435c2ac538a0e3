// The lists are drawn once. A list that was drawn anew would forget the letters that had been typed in it.
section("controls", [], ({ many, conditions, against }) => {
  // An option is [the value of the choice, its text].
  function select(label, choice, options) {
    const list = html("select", { id: choice === "scope" ? "condition" : choice }, ...options.map(([, text]) => html("option", {}, text)));
    // All the keys that are pressed in one visit to a list are one step for Back.
    let [byKeyboard, visit] = [false, null];
    list.onkeydown = () => (byKeyboard = true);
    list.onpointerdown = list.onblur = () => ([byKeyboard, visit] = [false, null]);
    list.onchange = () => {
      const goesOn = byKeyboard && visit?.hash === location.hash;
      const start = choose({ [choice]: options[list.selectedIndex][0] }, goesOn ? visit.start : null);
      visit = { start, hash: location.hash };
    };
    function follow() {
      const place = options.findIndex(([value]) => value === view[choice]);
      if (list.selectedIndex !== place) list.selectedIndex = place;
    }
    addEventListener("hashchange", follow); // after `draw`, which reads the view
    follow();
    return html("label", {}, html("span", {}, label), list);
  }
  const methods = data.methods.map((name, method) => [method, name]);
  return [
    many && select("Method", "model", methods),
    against && select("Against", "against", methods.filter(([, name]) => data.references.includes(name))),
    select("Metric", "metric", Object.entries(data.metrics).map(([key, metric]) => [key, metric.words])),
    conditions && select("Condition", "scope", data.scopes.map((scope, index) => [index, scope.title])),
  ];
});
