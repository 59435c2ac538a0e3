// How each method's line looks. Lines differ in marker and dashes as well as in colour, and so in grey.

// The numbers of colours, markers and dashes share no factor, so no two of the first 70 methods look alike in grey.
const COLOURS = ["#2e9e4f", "#d6364a", "#9467d8", "#a9744f", "#dd5fb4", "#13a3ad", "#97970f", "#7d8793", "#6672e8", "#b8467c", "#3f9c82"];
const DASHES = [[], [2, 2], [7, 2, 2, 2], [11, 3], [4, 4]];
// Plotly's markers, with their outlines for the legend.
const OUTLINES = {
  "triangle-up": "M-5,3H5L0,-5Z", diamond: "M5,0L0,5L-5,0L0,-5Z", "triangle-down": "M-5,-3H5L0,5Z",
  cross: "M5,1.6H1.6V5H-1.6V1.6H-5V-1.6H-1.6V-5H1.6V-1.6H5Z", hourglass: "M4,4H-4L4,-4H-4Z",
  star: "M1.3,-1.7H5.3L2,0.7L3.3,4.5L0,2.1L-3.3,4.5L-2,0.7L-5.3,-1.7H-1.3L0,-5.6Z", bowtie: "M4,4V-4L-4,4V-4Z",
  circle: "M4,0A4,4 0 1,1 -4,0A4,4 0 1,1 4,0Z", square: "M4,4H-4V-4H4Z",
};
const SHAPES = Object.keys(OUTLINES).filter((shape) => shape !== "circle" && shape !== "square");

// A role is `chosen`, `against` or `other`.
const lookOfRole = (role) => ({
  color: colourOf(role),
  ...{
    chosen: { width: 2.8, dashes: [], symbol: "circle", size: 7 },
    against: { width: 2.4, dashes: [8, 5], symbol: "square", size: 7 },
    other: { width: 1, dashes: [], symbol: "circle", size: 3 },
  }[role],
});

// The two methods that the reader has chosen look as their roles do. Each other one keeps a look of its own.
function lookOf(method) {
  if (roleOf(method) !== "other") return lookOfRole(roleOf(method));
  const inTurn = (choices) => choices[method % choices.length];
  const symbol = inTurn(SHAPES) + inTurn(["", "-open"]);
  return { color: inTurn(COLOURS), width: 1.2, dashes: inTurn(DASHES), symbol, size: 6.5 };
}

// A short piece of a method's line, for a legend.
function swatch(method) {
  const { color, width, dashes, symbol } = lookOf(method);
  function svg(tag, attributes, ...children) {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
    node.append(...children);
    return node;
  }
  return svg("svg", { class: "swatch", viewBox: "-18 -6 36 12", stroke: color, "aria-hidden": "true" },
    svg("path", { d: "M-18,0H18", "stroke-width": width, "stroke-dasharray": dashes.join(" ") || "none" }),
    svg("path", { d: OUTLINES[symbol.replace("-open", "")], style: `fill:${symbol.endsWith("-open") ? "var(--page)" : color}` }));
}
