// Draws the page's sections for the chosen metric, model and condition.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const note = (text) => html("p", { class: "note" }, text);
const look = (model) => ({
  name: data.methods[model],
  colour: data.palette[model % data.palette.length],
  mark: "●■▲◆▼◀▶"[model % 7],
});
const cleanIndex = data.conditions.findIndex((each) => each.corruption === "clean");
const corruptions = [...new Set(data.conditions.map((each) => each.corruption))].filter((name) => name !== "clean");
const indicesOf = (name) => data.conditions.flatMap((each, index) => (each.corruption === name ? [index] : []));
const isSweep = (name) => data.conditions[indicesOf(name)[0]].sweep;
const withFloor = (key) => (data.metrics[key].floor ? [key, data.metrics[key].floor] : [key]);
const stat = (model, condition, key) => data.cells[model][condition]?.stats[key]; // [mean, sd, low, high]
const seenMark = (model, condition) => (data.conditions[condition].seenBy.includes(data.methods[model]) ? " ‡" : "");
const meanTitles = data.means.map((each) => each.title);
const NEEDS_RUNS = "This needs the run folders; a results.csv does not hold it.";

function describe(values) {
  if (!values) return "n/a";
  const [mean, sd, low, high] = values;
  const interval = low == null ? "" : html("span", { class: "note" }, ` [${format(low)}, ${format(high)}]`);
  return html("span", {}, format(mean) + (sd == null ? "" : ` ± ${format(sd)}`), interval);
}

function differences({ metric }) {
  if (data.methods.length < 2) return [note("There is only one model.")];
  if (!Object.keys(data.pairs).length) return [note(NEEDS_RUNS)];
  if (!data.pairs[metric]) return [note("This metric has no interval. Choose another.")];
  const cell = (found) =>
    found?.[0] == null ? "n/a" : html(found[3] == null ? "span" : "strong", {}, describe([found[0], null, found[1], found[2]]));
  const rows = data.pairs[metric].map((pair) => [
    pair.names.join(" − "), ...pair.differences.map(cell), ...pair.wins.map((wins) => `${wins} of ${pair.conditions}`),
  ]);
  return [table(["Pair", "clean", ...meanTitles, "first wins", "second wins"], rows)];
}

function overview({ metric, condition }) {
  const shown = [...new Set([cleanIndex, condition])].filter((index) => index >= 0);
  const keys = withFloor(metric);
  const columns = shown.flatMap((index) => keys.map((key) => [index, key]));
  const header = columns.map(([index, key]) => (key === metric ? data.conditions[index].name : "its noise floor"));
  const rows = data.methods.map((name, model) => [
    name,
    ...columns.map((column) => html("span", {}, describe(stat(model, ...column)), seenMark(model, column[0]))),
    ...data.means.map((each) => describe(each.stats[model][metric])),
  ]);
  return [table(["Model", ...header, ...meanTitles], rows)];
}

function curves({ metric }) {
  const panels = corruptions.map((name) =>
    data.methods.map((_, model) => ({
      ...look(model),
      points: [cleanIndex, ...indicesOf(name)].filter((index) => index >= 0).map((index) => {
        const [mean, , low, high] = stat(model, index, metric) ?? [];
        return [data.conditions[index].severity, mean, low, high];
      }),
    })),
  );
  const yTicks = ticks(panels.flatMap(heights));
  const drawn = panels.map((series, index) => {
    const sweep = isSweep(corruptions[index]);
    const xTicks = ticks(series[0].points.map((point) => point[0]), !sweep);
    const { seenBy } = data.conditions[indicesOf(corruptions[index])[0]];
    const title = (sweep ? "Gaussian noise" : corruptions[index]) + (seenBy.length ? ` ‡ seen by ${seenBy.join(", ")}` : "");
    return figure(title, chart({ series, xTicks, yTicks, xLabel: sweep ? "σ" : "severity" }));
  });
  return drawn.length ? drawn : [note("Only clean images were evaluated.")];
}

function heatmap({ metric, model, condition }) {
  const names = corruptions.filter((name) => !isSweep(name));
  const indices = names.flatMap(indicesOf);
  if (!indices.length) return [note("No corruption with severities was evaluated.")];
  const steps = [...new Set(indices.map((index) => data.conditions[index].severity))].sort((a, b) => a - b);
  const all = data.methods.flatMap((_, each) => indices.map((index) => stat(each, index, metric)?.[0])).filter((v) => v != null);
  const [low, high] = [Math.min(...all), Math.max(...all)];

  function cell(name, step) {
    const index = indicesOf(name).find((each) => data.conditions[each].severity === step);
    const value = stat(model, index, metric)?.[0];
    if (value == null) return index == null ? "" : "n/a";
    const place = (value - low) / (high - low || 1);
    const good = data.metrics[metric].higher ? place : 1 - place;
    const style = `background:${data.ramp[Math.round(good * (data.ramp.length - 1))]};color:${good > 0.55 ? "#000" : "#fff"}`;
    const text = format(value) + (data.cells[model][index].collapsed ? " †" : "") + seenMark(model, index);
    const node = html("td", { class: index === condition ? "filled chosen" : "filled", style, tabindex: 0 }, text);
    node.onclick = () => { byId("condition").value = index; draw(); };
    node.onkeydown = (event) => event.key === "Enter" && node.click();
    return node;
  }
  return [table(["Severity", ...steps], names.map((name) => [name, ...steps.map((step) => cell(name, step))]))];
}

function figures({ model, condition }) {
  const keys = Object.keys(data.metrics).flatMap(withFloor);
  const titles = keys.map((key, index) => data.metrics[key]?.title ?? `${data.metrics[keys[index - 1]].title} floor`);
  return [table(titles, [keys.map((key) => format(stat(model, condition, key)?.[0]))])];
}

function detail({ model, condition }) {
  const cell = data.cells[model][condition];
  if (!cell) return [note("This model was not evaluated under this condition.")];
  const recallRows = data.classes.map((name) => [
    name, ...data.methods.map((_, each) => format(stat(each, condition, `recall_${name}`)?.[0])),
  ]);
  const recall = figure("Recall by class", table(["Class", ...data.methods], recallRows), { class: "scroll" });
  if (!cell.detail) return [recall, note(`Reliability, risk and confusion: ${NEEDS_RUNS}`)];

  const { counts, confidence, accuracy, confusion } = cell.detail;
  const total = counts.reduce((sum, count) => sum + count);
  const unit = ticks([0, 1]);
  const reliability = chart({
    series: [{ ...look(model), points: confidence.map((value, bin) => [value, accuracy[bin]]) }],
    bars: counts.flatMap((count, bin) => (count ? [[bin / counts.length, 1 / counts.length, count / total, Math.ceil(count)]] : [])),
    xTicks: unit, yTicks: unit, xLabel: "confidence", diagonal: true,
  });
  const series = data.methods.flatMap((_, each) => {
    const risks = data.cells[each][condition]?.detail.risks;
    return risks ? [{ ...look(each), points: risks.map((risk, index) => [data.coverages[index], risk]) }] : [];
  });
  const risk = chart({ series, xTicks: unit, yTicks: ticks([0, ...heights(series)]), xLabel: "share kept, most confident first" });
  const drawn = [figure("Reliability: accuracy, and images per bin", reliability), figure("Risk and coverage: error", risk), recall];
  return confusion ? [...drawn, figure("Confusion: labels down, predictions across", matrix(confusion), { class: "whole" })] : drawn;
}

function matrix(confusion) {
  const rows = confusion.map((row, label) => {
    const total = row.reduce((sum, count) => sum + count) || 1;
    const cell = (count) => {
      const style = `background:rgba(1,115,178,${count / total});color:${count / total > 0.6 ? "#fff" : "#000"}`;
      return html("td", { class: "filled", style }, Number(count.toFixed(1)));
    };
    return [data.classes[label], ...row.map(cell)];
  });
  return table(["", ...data.classes], rows);
}

function training({ metric }) {
  const stages = [...new Set(data.histories.map((each) => each.stage))];
  const panels = stages.map((stage) =>
    data.histories.filter((each) => each.stage === stage && data.methods.includes(each.method)).map((each) => ({
      ...look(data.methods.indexOf(each.method)),
      points: each.epochs.map((epoch) => [epoch.epoch, epoch[`val_${metric}`]]),
    })),
  );
  const yTicks = ticks(panels.flatMap(heights));
  const drawn = panels.map((series, index) => {
    const xTicks = ticks([1, ...series.map((each) => each.points.length)], true);
    return figure(`Stage: ${stages[index]}`, chart({ series, xTicks, yTicks, xLabel: "epoch" }));
  });
  return drawn.length ? drawn : [note("No training history is at hand.")];
}

function draw() {
  const chosen = { metric: byId("metric").value, model: Number(byId("model").value), condition: Number(byId("condition").value) };
  const { title, higher } = data.metrics[chosen.metric];
  const names = { metric: `${title} ${higher ? "↑" : "↓"}`, model: data.methods[chosen.model], condition: data.conditions[chosen.condition].name + seenMark(chosen.model, chosen.condition) };
  for (const [kind, name] of Object.entries(names)) {
    for (const node of document.querySelectorAll(`span.${kind}`)) node.textContent = name;
  }
  for (const section of [differences, overview, curves, heatmap, figures, detail, training]) {
    byId(section.name).replaceChildren(...section(chosen));
  }
}

byId("legend").append(
  ...data.methods.map((name, model) => html("span", {}, html("span", { style: `color:${look(model).colour}` }, look(model).mark), ` ${name}`)),
);
for (const id of ["metric", "model", "condition"]) byId(id).onchange = draw;
draw();
