// Draws charts with Plotly. reading.js lets a reader take values from them.

const colourOf = (role) => getComputedStyle(document.documentElement).getPropertyValue(`--${role}`).trim();
const undrawn = []; // Plotly needs a chart's place in the page, so it draws once the sections are in theirs

// Plotly reads tags in its labels.
const asLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const axis = (title, settings = {}) => ({
  title: { text: title, standoff: 4 }, fixedrange: true, zeroline: false, automargin: true, ...settings,
});

// `read` gets the point that the reader is at, and gives the tooltip's content. See `seriesOf` for a point's fields.
function chart({ label, traces, layout, read, height = 210 }) {
  const node = html("div", {
    class: "chart", style: `height:${height}px`, tabindex: 0, role: "application",
    "aria-roledescription": "chart", "aria-label": label, "aria-describedby": "chart-keys",
  });
  const clear = "rgba(0,0,0,0)";
  const shared = { margin: { l: 8, r: 10, t: 6, b: 8 }, font: { size: 11 }, showlegend: false };
  undrawn.push(async () => {
    await Plotly.newPlot(
      node,
      traces.map((trace, place) => ({ uid: `-${place}`, ...trace })),
      { ...shared, paper_bgcolor: clear, plot_bgcolor: clear, ...layout },
      { staticPlot: true, responsive: true },
    );
    makeReadable(node, read);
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

// `look` is one of looks.js, or the name of a role.
function line(look, x, y, { markers = true, ...rest } = {}) {
  const { color, width, dashes, symbol, size } = typeof look === "string" ? lookOfRole(look) : look;
  const dash = dashes.map((length) => `${length}px`).join() || "solid";
  return { x, y, mode: markers ? "lines+markers" : "lines", line: { color, width, dash }, marker: { color, symbol, size }, cliponaxis: false, ...rest };
}

// A method's line. One of many points has only a few markers, to tell it from the others on paper.
function lineOf(method, x, y, rest = {}) {
  const drawn = line(lookOf(method), x, y, { meta: method, ...rest });
  if (x.length <= 20) return drawn;
  return data.methods.length > 1 ? { ...drawn, marker: { ...drawn.marker, maxdisplayed: 6 } } : { ...drawn, mode: "lines" };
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
