"""What several figures share: their data from an analysis, the words around them, and a matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError
from robustbench_med.metrics.curves import Curves
from robustbench_med.reports import wording
from robustbench_med.reports.figures.style import LINE, width_of, wrapped

MOST_LINES = 20  # methods in one panel
GUIDE: dict[str, Any] = {
    "color": "0.45",
    "linestyle": "--",
    "linewidth": 0.7,
}  # a line to read others against


class LeftOut(InputError):
    """The results hold something for a figure, but it could not be read. The message says why."""


def curves_under(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> dict[str, Curves]:
    cells = {method: analysis.method_cells[method].get(condition) for method in methods}
    return {method: cell.curves for method, cell in cells.items() if cell and cell.curves}


def mean_or_nan(analysis: Analysis, method: str, condition: Condition, metric: str) -> float:
    estimate = analysis.estimate(method, condition, metric)
    return estimate.mean if estimate else np.nan


def metric_title(analysis: Analysis, key: str) -> str:
    metric = analysis.results.metrics[key]
    return f"{wording.spelled_out(metric)} {metric.arrow}"


def check_lines(methods: Sequence[str], most: int = MOST_LINES) -> None:
    if len(methods) > most:
        raise LeftOut(f"{len(methods)} methods are too many for one panel; choose {most} with --method")


def label_below(figure: Figure, analysis: Analysis, text: str) -> None:
    """Label the whole figure from below, and make it taller if that takes several lines."""
    label = wrapped(text, 0.93 * width_of(analysis))
    figure.supxlabel(label)
    figure.set_figheight(figure.get_figheight() + LINE * label.count("\n") / 72)


def offset_in_row(index: int, count: int) -> float:
    """How far from a row's middle to draw one of `count` methods, so that their points do not overlap."""
    return 0.7 * ((index + 0.5) / count - 0.5)


def draw_matrix(
    axis: Axes, values: NDArray[np.float64], texts: Sequence[Sequence[str]], **colours: Any
) -> None:
    """Draw a matrix from the top left, with any texts in a colour that can be read on their cells."""
    rows, columns = values.shape
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    mesh = axis.pcolormesh(*edges, np.ma.masked_invalid(values), edgecolors="face", linewidth=0.1, **colours)
    dark = mesh.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
    for row, line in enumerate(texts):
        for column, text in enumerate(line):
            if text:
                colour = "white" if dark[row, column] else "black"
                axis.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    axis.set_ylim(rows - 0.5, -0.5)
    axis.grid(False)
