// Draws charts with Plotly. The tooltip is our own, so that a small chart does not clip it.

const tooltip = document.getElementById("tooltip");
const colourOf = (role) => getComputedStyle(document.documentElement).getPropertyValue(`--${role}`).trim();
const undrawn = []; // Plotly needs a chart's place in the page, so it draws once the sections are in theirs

// Plotly reads tags in its labels.
const asLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const axis = (title, settings = {}) => ({
  title: { text: title, standoff: 4 }, fixedrange: true, zeroline: false, automargin: true, ...settings,
});

// `onHover` gets the points under the pointer, and gives the tooltip's content.
function chart({ label, traces, layout, onHover, height = 210 }) {
  const node = html("div", { class: "chart", style: `height:${height}px`, role: "img", "aria-label": label });
  const clear = "rgba(0,0,0,0)";
  const shared = { margin: { l: 8, r: 10, t: 6, b: 8 }, font: { size: 11 }, showlegend: false, dragmode: false };
  undrawn.push(async () => {
    await Plotly.newPlot(
      node,
      traces.map((trace) => ({ hoverinfo: "none", ...trace })),
      { ...shared, paper_bgcolor: clear, plot_bgcolor: clear, hovermode: "x", hoverdistance: -1, ...layout },
      { displayModeBar: false, responsive: true },
    );
    node.on("plotly_hover", ({ points, event }) => showTooltip(onHover(points), event));
    node.on("plotly_unhover", () => (tooltip.hidden = true));
    node.on("plotly_afterplot", () => makeScalable(node));
    makeScalable(node);
  });
  return node;
}

function makeScalable(node) {
  for (const picture of node.querySelectorAll(".main-svg")) {
    const [width, height] = ["width", "height"].map((side) => picture.getAttribute(side));
    picture.setAttribute("viewBox", `0 0 ${width} ${height}`);
    node.style.setProperty("--shape", `${width} / ${height}`);
  }
}

function showTooltip(content, { clientX, clientY }) {
  tooltip.replaceChildren(...content);
  Object.assign(tooltip.style, { left: 0, top: 0 });
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const room = document.documentElement;
  const left = clientX + 16 + width < room.clientWidth ? clientX + 16 : clientX - 16 - width;
  const top = Math.min(clientY + 16, room.clientHeight - height - 6);
  Object.assign(tooltip.style, { left: `${Math.max(6, left)}px`, top: `${Math.max(6, top)}px` });
}

// A role is `chosen`, `against` or `other`. The first two differ in more than colour.
function line(role, x, y, { markers = true, ...rest } = {}) {
  const color = colourOf(role);
  const [width, dash, symbol] = { chosen: [2.6, "solid", "circle"], against: [2.2, "dash", "square"], other: [1, "solid", "circle"] }[role];
  const marker = { color, symbol, size: role === "other" ? 3 : 6 };
  return { x, y, mode: markers ? "lines+markers" : "lines", line: { color, width, dash }, marker, cliponaxis: false, ...rest };
}

function band(role, x, figures) {
  const known = x.flatMap((place, index) => (figures[index]?.[2] == null ? [] : [[place, figures[index]]]));
  const outline = [...known.map(([place, figure]) => [place, figure[2]]), ...known.reverse().map(([place, figure]) => [place, figure[3]])];
  return {
    x: outline.map((point) => point[0]), y: outline.map((point) => point[1]), mode: "lines", line: { width: 0 },
    fill: "toself", fillcolor: colourOf(role), opacity: 0.16, hoverinfo: "skip",
  };
}

// A range that holds the values with some room around them.
function spanning(values) {
  const known = values.filter((value) => value != null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const room = (high - low) * 0.07 || 0.05;
  return [low - room, high + room];
}
