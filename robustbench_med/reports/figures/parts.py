"""What the figures take from an analysis, and the words around them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError
from robustbench_med.metrics.curves import Curves
from robustbench_med.reports import wording
from robustbench_med.reports.figures.style import LINE, width_of, wrapped

MOST_LINES = 20  # methods in one panel


class LeftOut(InputError):
    """The results hold something for a figure, but it could not be read. The message says why."""


def curves_under(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> dict[str, Curves]:
    cells = {method: analysis.method_cells[method].get(condition) for method in methods}
    return {method: cell.curves for method, cell in cells.items() if cell and cell.curves}


def mean_or_nan(analysis: Analysis, method: str, condition: Condition, metric: str) -> float:
    return found.mean if (found := analysis.estimate(method, condition, metric)) else np.nan


def where(condition: Condition) -> str:
    return "on clean images" if condition.is_clean else f"under {wording.condition_title(condition)}"


def metric_title(analysis: Analysis, key: str) -> str:
    metric = analysis.results.metrics[key]
    return f"{wording.spelled_out(metric)} {metric.arrow}"


def check_lines(methods: Sequence[str], most: int = MOST_LINES) -> None:
    if len(methods) > most:
        raise LeftOut(f"{len(methods)} methods are too many for one panel; choose {most} with --method")


def label_below(figure: Figure, analysis: Analysis, text: str) -> None:
    figure.supxlabel(label := wrapped(text, 0.93 * width_of(analysis)))
    figure.set_figheight(figure.get_figheight() + LINE * label.count("\n") / 72)
