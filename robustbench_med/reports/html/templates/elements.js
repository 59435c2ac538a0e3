// Builds elements and tables. Users' text only ever enters through text nodes and attributes.

function html(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value != null && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.filter((child) => child != null));
  return node;
}

const note = (text) => html("p", { class: "note" }, text);
const format = (value) => (value == null ? "n/a" : value.toFixed(3).replace(/^-(?=0\.000)/, "").replace("-", "−"));
const signed = (value) => (/[1-9]/.test(format(value)) && value > 0 ? "+" : "") + format(value);
const percent = (share) => (share == null ? "n/a" : `${(100 * share).toFixed(1)}%`);
const capitalised = (words) => words.replace(/^./, (letter) => letter.toUpperCase());
const countOf = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const bounds = (low, high, style = format) =>
  low == null ? null : html("span", { class: "interval" }, `${style(low)} to ${style(high)}`);

// A figure is [mean, deviation over seeds, lower bound, upper bound].
function describe(figure, { marks = "", best = false } = {}) {
  if (!figure) return "n/a";
  const [mean, sd, low, high] = figure;
  const value = html(best ? "strong" : "span", {}, format(mean));
  const text = html("span", { class: "figure" }, value, sd == null ? "" : ` ± ${format(sd)}`, marks && ` ${marks}`);
  return html("span", {}, text, " ", bounds(low, high));
}

const describeClass = (figure, isWeakest) =>
  html("span", {}, describe(figure), " ", isWeakest ? html("span", { class: "mark" }, "weakest") : null);

// A head is text or a whole th. A row has a name, its cells, and perhaps a class.
function table(heads, rows, kind = "cards") {
  const headCells = heads.map((head) => (head.tagName ? head : html("th", { scope: "col" }, head)));
  const headText = (index) => headCells[index + 1]?.dataset.head ?? headCells[index + 1]?.textContent;
  const body = rows.map(({ name, cells, role }) =>
    html(
      "tr",
      { class: role },
      html("th", { scope: "row" }, name),
      ...cells.map((cell, index) => html("td", { "data-head": headText(index) }, cell)),
    ),
  );
  const head = heads.length ? html("thead", {}, html("tr", {}, ...headCells)) : null;
  return html("table", { class: kind }, head, html("tbody", {}, ...body));
}

// A gap is [difference, lower bound, upper bound].
const describeGap = (gap) =>
  gap ? html("span", {}, html("span", { class: "figure" }, signed(gap[0])), " ", bounds(gap[1], gap[2], signed)) : "n/a";
