// Builds tables and SVG charts. Text only ever enters through text nodes and attributes.
"use strict";

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const figure = (caption, content, attributes = {}) =>
  html("figure", attributes, html("figcaption", {}, caption), content);
const format = (value) => (value == null ? "n/a" : value.toFixed(3).replace(/^-(?=0\.000)/, "").replace("-", "−"));

function table(header, rows) {
  const cell = (content) => (content.tagName === "TD" ? content : html("td", {}, content));
  const head = html("tr", {}, ...header.map((name) => html("th", {}, name)));
  return html("table", {}, head, ...rows.map((row) => html("tr", {}, ...row.map(cell))));
}

// Round tick values that span the data.
function ticks(values, whole = false) {
  let [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  if (high - low < 1e-6) [low, high] = whole ? [low, high + 1] : [low - 0.05, high + 0.05];
  const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = Math.max(whole ? 1 : 0, unit * [1, 2, 5, 10].find((factor) => (high - low) / (unit * factor) <= 5.001));
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(6)));
}

// A series has a name, a colour, a mark, and points [x, y, low, high]. A bar is [x, width, height, label].
function chart({ series, xTicks, yTicks, xLabel, bars = [], diagonal = false }) {
  const scale = (marks, from, to) => (value) => from + ((value - marks[0]) / (marks.at(-1) - marks[0])) * (to - from);
  const [x, y] = [scale(xTicks, 40, 286), scale(yTicks, 172, 10)];
  const path = (points) => points.map(([across, up]) => `${x(across)},${y(up)}`).join(" ");
  const parts = [svg("text", { x: 163, y: 203, "text-anchor": "middle" }, xLabel)];
  for (const tick of yTicks) {
    parts.push(svg("line", { x1: 40, x2: 286, y1: y(tick), y2: y(tick), stroke: "#e3e8ed" }));
    parts.push(svg("text", { x: 34, y: y(tick) + 4, "text-anchor": "end" }, tick));
  }
  for (const tick of xTicks) parts.push(svg("text", { x: x(tick), y: 187, "text-anchor": "middle" }, tick));
  for (const [left, width, height, label] of bars) {
    parts.push(svg("rect", { x: x(left) + 1, y: y(height), width: x(width) - 42, height: 172 - y(height), fill: "#d8dee5" }));
    parts.push(svg("text", { x: x(left + width / 2), y: y(height) - 2, "text-anchor": "middle", "font-size": 7 }, label));
  }
  if (diagonal) parts.push(svg("polyline", { points: path([[0, 0], [1, 1]]), stroke: "#8a95a1", "stroke-dasharray": 4 }));
  for (const { name, colour, mark, points: all } of series) {
    const points = all.filter((point) => point[1] != null);
    const banded = points.filter((point) => point[2] != null);
    const outline = [...banded.map((p) => [p[0], p[2]]), ...banded.reverse().map((p) => [p[0], p[3]])];
    parts.push(svg("polygon", { points: path(outline), fill: colour, opacity: 0.14 }));
    parts.push(svg("polyline", { points: path(points), fill: "none", stroke: colour, "stroke-width": 1.6 }));
    for (const [across, up] of points.filter((_, index) => index % Math.ceil(points.length / 16) === 0)) {
      const place = { x: x(across), y: y(up), fill: colour, "font-size": 9, "text-anchor": "middle", "dominant-baseline": "central" };
      parts.push(svg("text", place, mark, svg("title", {}, `${name}: ${format(up)}`)));
    }
  }
  return svg("svg", { viewBox: "0 0 300 208", role: "img", "aria-label": `Chart over ${xLabel}` }, ...parts);
}

const heights = (series) => series.flatMap((each) => each.points.flatMap((p) => p.slice(1))).filter((v) => v != null);
