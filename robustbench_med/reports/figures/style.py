"""What all figures share: the paper's width, type of 7 pt or more, and lines that differ in grey too."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from robustbench_med.analysis.analysis import Analysis

SMALLEST_TYPE = 7  # points
LINE = 9  # points, for a line of that type
PAGE_HEIGHT = 500  # points; it leaves room for a caption
_TITLE_TYPE = 7.5
_NARROW_LETTER = 3  # points
_FONT = "DejaVu Sans"  # which matplotlib brings, so that figures are the same everywhere
_PALETTE = [sns.color_palette("colorblind")[index] for index in (0, 3, 2, 4, 1, 9, 5, 7)] + ["0.1", "indigo"]
_MARKERS = "os^DvPX<>*"
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (7, 2)), (0, (1, 2.5)))


def style(letters: Iterable[str]) -> tuple[dict[Any, Any], set[str]]:
    """matplotlib's settings, with installed fonts for letters that its own lacks; and those that none has."""
    families, missing = [_FONT], _lacked_by(font_manager.findfont(_FONT), set(letters))
    upright = [
        font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)
    ]
    for font in sorted(upright, key=lambda font: font.name):
        if not missing:
            break
        if font.name.replace(" ", "").startswith("LastResort"):  # it draws a box for every letter
            continue
        still_missing = _lacked_by(font.fname, missing)
        if still_missing != missing:
            families, missing = [*families, font.name], still_missing
    sizes = ("font.size", "xtick.labelsize", "ytick.labelsize", "legend.fontsize", "axes.labelsize")
    return {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper"),
        **dict.fromkeys(sizes, SMALLEST_TYPE),
        **dict.fromkeys(("axes.titlesize", "figure.titlesize", "figure.labelsize"), _TITLE_TYPE),
        **dict.fromkeys(("xtick.major.pad", "ytick.major.pad", "axes.labelpad", "axes.titlepad"), 2.5),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
        **dict.fromkeys(("grid.linewidth", "axes.linewidth"), 0.5),
        "grid.color": "0.9",
        "font.family": families,
        "lines.linewidth": 1.0,
        "text.parse_math": False,
        "pdf.fonttype": 42,
    }, missing


def _lacked_by(font: str, letters: set[str]) -> set[str]:
    has = font_manager.get_font(font).get_charmap()
    return {letter for letter in letters if ord(letter) not in has and not letter.isspace()}


def width_of(analysis: Analysis) -> float:
    """The figures' width in points."""
    return analysis.presentation.width * 72 / 25.4


def room_for(text: str, size: float = SMALLEST_TYPE) -> float:
    """How wide a text is, in points."""
    font = font_manager.FontProperties(size=size)
    measure = partial(text_to_path.get_text_width_height_descent, prop=font, ismath=False)
    return float(max((measure(line)[0] for line in text.splitlines() if line), default=0))


def wrapped(text: str, points: float) -> str:
    """A title or label on as many lines as it needs."""
    for letters in range(min(len(text), int(points / _NARROW_LETTER)), 6, -1):
        lines = textwrap.fill(text, letters)
        if room_for(lines, _TITLE_TYPE) <= points:
            return lines
    return textwrap.fill(text, 6)


def shortened(text: str, points: float) -> str:
    """A label that must stay on one line, without its middle if need be."""
    label = text
    for kept in range(min(len(text), int(points / _NARROW_LETTER)), 5, -1):
        if room_for(label) <= points:
            break
        label = f"{text[: kept // 2]}…{text[-((kept - 1) // 2) :]}"
    return label


def columns_for(analysis: Analysis, narrowest: float, margin: float) -> int:
    """How many panels fit side by side, beside a margin for the labels on the left."""
    return max(1, int((width_of(analysis) - margin) / narrowest))


def panels(
    analysis: Analysis,
    titles: Sequence[str],
    narrowest: float,
    height: float,
    margin: float = 35,
    **shared: Any,
) -> tuple[Figure, list[Axes]]:
    """A figure of the paper's width with a titled panel for each title. Sizes are in points.

    Args:
        narrowest: the least width of a panel, which decides how many stand side by side.
        height: of one panel, without its title.
        margin: the room for the labels on the left.
        shared: passed to `subplots`, such as `sharey`.
    """
    width, rows = width_of(analysis), math.ceil(len(titles) / columns_for(analysis, narrowest, margin))
    columns = math.ceil(len(titles) / rows)
    titles = [
        "\n".join(wrapped(line, (width - margin) / columns - 8) for line in title.split("\n"))
        for title in titles
    ]
    above = LINE * max(title.count("\n") + 1 for title in titles)
    figure = Figure(figsize=(width / 72, (rows * (height + above) + 2 * LINE) / 72), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axis, title in zip(axes, titles, strict=False):
        axis.set_title(title)
    for axis in axes[len(titles) :]:
        axis.remove()
    return figure, axes[: len(titles)]


def look(analysis: Analysis, method: str, **overrides: Any) -> dict[str, Any]:
    """A method's colour, marker and dashes."""
    return look_of(analysis.methods.index(method), **overrides)


def look_of(index: int, **overrides: Any) -> dict[str, Any]:
    """The look of one of several lines. Any two of 20 differ in grey, with their dashes or without."""
    colour = _PALETTE[index % len(_PALETTE)]
    return {
        "color": colour,
        "marker": _MARKERS[(index + index // len(_MARKERS)) % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "markersize": 3.2,
        "markeredgewidth": 0.6,
        "markeredgecolor": colour,
        "markerfacecolor": "white" if index % 2 else colour,
        **overrides,
    }


def with_legend(figure: Figure, analysis: Analysis, methods: Sequence[str], **overrides: Any) -> Figure:
    """The figure, made taller by a legend of methods above it."""
    return with_key(figure, analysis, {method: look(analysis, method, **overrides) for method in methods})


def with_key(figure: Figure, analysis: Analysis, looks: Mapping[str, dict[str, Any]]) -> Figure:
    """The figure, made taller by a legend of these lines above it."""
    width, handle = width_of(analysis), 33
    names = [wrapped(name, width - handle - 10) for name in looks]
    columns = min(len(names), max(1, int(width / (handle + max(map(room_for, names))))))
    handles = [Line2D([], [], **line_look) for line_look in looks.values()]
    spacing = {
        "handlelength": 3,
        "columnspacing": 1,
        "handletextpad": 0.5,
        "labelspacing": 0.3,
        "borderpad": 0,
    }
    figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False, **spacing)
    lines = math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
    figure.set_figheight(figure.get_figheight() + (LINE * lines + 4) / 72)
    return figure
