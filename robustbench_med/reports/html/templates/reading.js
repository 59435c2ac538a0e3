// Takes values from a chart by pointer, tap or keyboard. The tooltip is our own, so that a small chart does not clip it.

const tooltip = document.getElementById("tooltip");
const cursor = document.getElementById("cursor");

// What can be read of a chart: the points of each line, or of each row of a heat map. The uppermost line comes first.
// A point has its `trace`, its `index` in that, its values `x`, `y` and `z`, and its place in the window, `left` and `top`.
function seriesOf(node) {
  const { xaxis, yaxis } = node._fullLayout;
  const box = node.getBoundingClientRect();
  const point = (trace, index, x, y, z) =>
    ({ trace, index, x, y, z, left: box.left + xaxis._offset + xaxis.l2p(x), top: box.top + yaxis._offset + yaxis.l2p(y) });
  const ofTrace = (trace) => trace.z
    ? trace.z.map((values, row) => values.map((z, index) => point(trace, index, trace.x[index], trace.y[row], z)))
    : [trace.x.flatMap((x, index) => (x == null || trace.y[index] == null ? [] : [point(trace, index, x, trace.y[index])]))];
  return node.data.filter((trace) => trace.hoverinfo !== "skip").reverse().flatMap(ofTrace).filter((points) => points.length);
}

// The place of the first of the items that are least by a measure.
function placeOfLeast(items, measure) {
  const measures = items.map(measure);
  return measures.indexOf(Math.min(...measures));
}

function distanceToLine(points, left, top) {
  return Math.min(...points.map((start, place) => {
    const end = points[place + 1] ?? start;
    const [across, down] = [end.left - start.left, end.top - start.top];
    const along = ((left - start.left) * across + (top - start.top) * down) / (across ** 2 + down ** 2 || 1);
    const share = Math.max(0, Math.min(1, along));
    return Math.hypot(start.left + share * across - left, start.top + share * down - top);
  }));
}

function stopReading() {
  tooltip.hidden = cursor.hidden = true;
  for (const trace of document.querySelectorAll(".chart :is(.lit, .dimmed)")) trace.classList.remove("lit", "dimmed");
}

// It stands below the chart or above it, so that it hides no line, unless the window has no room there.
function showTooltip(content, { left: x, top: y }, chartBox) {
  const place = (node, left, top) => Object.assign(node.style, { left: `${scrollX + left}px`, top: `${scrollY + top}px` });
  tooltip.replaceChildren(...content);
  place(tooltip, 0, 0);
  tooltip.hidden = cursor.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const room = document.documentElement;
  const left = Math.min(x - width / 2, room.clientWidth - width - 6);
  const tops = [chartBox.bottom, chartBox.top - height, y + 16, y - 16 - height];
  const top = tops.find((edge) => edge >= 0 && edge + height <= room.clientHeight) ?? 6;
  place(tooltip, Math.max(6, left), top);
  place(cursor, x, y);
}

function makeReadable(node, read) {
  let [row, step] = [0, 0]; // the series that the reader is at, and the point in it

  function show(series) {
    const point = series[row]?.[step];
    stopReading();
    if (!point) return;
    if (point.trace.mode?.includes("lines")) {
      for (const trace of node.querySelectorAll(".scatterlayer .trace")) {
        trace.classList.add(trace.classList.contains(`trace${point.trace.uid}`) ? "lit" : "dimmed");
      }
    }
    showTooltip(read(point), point, node.getBoundingClientRect());
  }

  function pointAt({ clientX, clientY }) {
    const series = seriesOf(node);
    if (!series.length) return;
    row = placeOfLeast(series, (points) => Math.round(distanceToLine(points, clientX, clientY)));
    // A trail can turn back, so its points are not told apart by how far to the right they are.
    const isTrail = Boolean(series[row][0].trace.customdata);
    step = placeOfLeast(series[row], ({ left, top }) => Math.hypot(left - clientX, isTrail ? top - clientY : 0));
    show(series);
  }

  function press(event) {
    const series = seriesOf(node);
    if (event.key === "Escape") return stopReading();
    const steps = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    const rows = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!(steps || rows) || !series.length || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (rows) row = (row + rows + series.length) % series.length;
    step = Math.max(0, Math.min(series[row].length - 1, step + (steps ?? 0)));
    show(series);
  }

  node.onclick = pointAt;
  node.onpointermove = (event) => event.pointerType === "touch" || pointAt(event);
  node.onpointerleave = (event) => event.pointerType === "touch" || stopReading();
  node.onkeydown = press;
  node.onblur = stopReading;
  node.onfocus = () => {
    if (!node.matches(":focus-visible")) return;
    node.scrollIntoView({ block: "nearest" });
    show(seriesOf(node));
  };
}

// A tooltip's table of the methods at one place of a chart, with the one that the reader is at marked.
// `methods` are in the order to show them in. If they are too many, that one and the chosen two are among those kept.
function methodsAtPoint(methods, lit, cellOf) {
  const MOST = 16;
  const wanted = new Set([lit, ...highlighted(), ...methods].filter((method) => methods.includes(method)));
  const kept = [...wanted].slice(0, MOST);
  const rows = methods.filter((method) => kept.includes(method))
    .map((method) => ({ name: named(method), role: method === lit && methods.length > 1 ? "lit" : null, cells: [cellOf(method)] }));
  const rest = methods.length - rows.length;
  return html("div", {}, table([], rows, ""), rest ? note(`Point at another line for the other ${countOf(rest, "method")}.`) : null);
}
