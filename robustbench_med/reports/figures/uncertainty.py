"""The figures of deferral and of conformal sets, under corruption."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.promises import coverage_keys, shortfalls
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.metrics.curves import COVERAGES
from robustbench_med.reports import wording
from robustbench_med.reports.figures.parts import (
    MOST_LINES,
    LeftOut,
    curves_under,
    draw_matrix,
    label_below,
    mean_or_nan,
)
from robustbench_med.reports.figures.style import (
    LINE,
    look_of,
    panels,
    room_for,
    shortened,
    width_of,
    with_key,
)
from robustbench_med.reports.uncertainty_wording import SHORT, meaning_of_mark

_MOST_CONDITIONS = 30  # in the matrix of coverage. Beyond that it has each corruption's highest severity
_CELL_WIDTH = 21  # points, for a coverage and its mark


def deferral(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """Each method's risk–coverage curve, its clean cut, and the trail of that cut under each corruption."""
    results, by_method = analysis.results, curves_under(analysis, condition, methods)
    if "answered" not in results.metrics or not by_method:
        return None
    if len(results.corruptions) > MOST_LINES:
        raise LeftOut(f"{len(results.corruptions)} corruptions are too many for one panel")

    def cut(method: str, under: Condition) -> tuple[float, float]:
        error = 1 - mean_or_nan(analysis, method, under, "accuracy")
        return mean_or_nan(analysis, method, under, "answered"), error

    curve_look, cut_look = {"color": "black"}, {"color": "black", "marker": "D", "linestyle": ""}
    trail_looks = {name: look_of(index, linewidth=0.6) for index, name in enumerate(results.corruptions)}
    figure, axes = panels(analysis, list(by_method), 95, 100 if len(by_method) > 2 else 150, sharey=True)
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        axis.plot(COVERAGES, curves.risks, color="black")
        for name, trail_look in trail_looks.items():
            trail = [cut(method, step) for step in (CLEAN, *results.conditions_of(name))]
            axis.plot(*np.transpose(trail), **trail_look)
        axis.plot(*cut(method, CLEAN), color="black", marker="D")
        axis.set_xlim(-0.02, 1.02)
    figure.supylabel("Error among the answered")
    trails = "; each trail is the cut's point at rising severities" if trail_looks else ""
    label_below(figure, analysis, f"Share of {results.basis.counted} answered{trails}")
    key = {wording.capitalised(wording.where(condition)): curve_look, "The cut, clean": cut_look}
    of_trails = {wording.corruption_title(name): trail_look for name, trail_look in trail_looks.items()}
    return with_key(figure, analysis, key | of_trails)


def coverage(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """Each method's conformal coverage, with a row for each condition and a column for each class.

    Args:
        condition: for clean images the figure has every corruption, and otherwise just this one's.
    """
    results, width = analysis.results, width_of(analysis)
    keys = coverage_keys(results)
    if not keys:
        return None
    conditions = _rows_of_coverage(analysis, condition)
    labels = [shortened(wording.condition_title(row), 0.3 * width) for row in conditions]
    margin, needed = max(map(room_for, labels)) + 10, _CELL_WIDTH * len(keys)
    if needed > width - margin:
        raise LeftOut(f"{len(keys) - 1} classes do not fit the width; results.csv has their coverage")
    names = ["All" if name is None else shortened(name, 60) for name in keys]
    longest_name = max(map(room_for, names))
    is_upright = longest_name > _CELL_WIDTH
    height = LINE * (len(conditions) + 2) + (longest_name if is_upright else 0)
    figure, axes = panels(analysis, methods, needed + 8, height, margin, sharey=True)
    for axis, method in zip(axes, methods, strict=True):
        values = np.array(
            [[mean_or_nan(analysis, method, row, key) for key in keys.values()] for row in conditions]
        )
        texts = []
        for row, row_values in zip(conditions, values, strict=True):
            short = shortfalls(analysis, method, row)
            pairs = zip(keys.values(), row_values, strict=True)
            texts.append([_percent(value, is_short=key in short) for key, value in pairs])
        draw_matrix(axis, values, texts, cmap="viridis", vmin=0, vmax=1)
        axis.set_xticks(range(len(names)), names, rotation=90 if is_upright else 0)
        axis.set_yticks(range(len(labels)), labels)
    label_below(figure, analysis, f"Conformal coverage in per cent. {meaning_of_mark(results)}")
    return figure


def _rows_of_coverage(analysis: Analysis, chosen: Condition) -> list[Condition]:
    results = analysis.results
    corruptions = results.corruptions if chosen.is_clean else [chosen.corruption]
    severities = [results.conditions_of(name) for name in corruptions]
    if sum(map(len, severities)) > _MOST_CONDITIONS:
        severities = [of_corruption[-1:] for of_corruption in severities]
    clean = [CLEAN] if CLEAN in results.conditions else []
    return [*clean, *(condition for of_corruption in severities for condition in of_corruption)]


def _percent(value: float, *, is_short: bool) -> str:
    return "" if np.isnan(value) else f"{100 * value:.0f}{SHORT if is_short else ''}"
