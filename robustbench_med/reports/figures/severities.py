"""The figures of one metric under each corruption and severity: curves, and heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.marks import COLLAPSED, SEEN
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition
from robustbench_med.core.errors import listing
from robustbench_med.reports import wording
from robustbench_med.reports.figures.parts import (
    LeftOut,
    check_lines,
    draw_matrix,
    label_below,
    mean_or_nan,
    metric_title,
)
from robustbench_med.reports.figures.style import (
    look,
    panels,
    room_for,
    shortened,
    width_of,
    with_legend,
    wrapped,
)

_COLLAPSE_MEANING = f"{COLLAPSED} predicts nearly one class"
_BESIDE_A_POINT: dict[str, Any] = {"xytext": (2, 2), "textcoords": "offset points", "in_layout": False}
_MOST_BANDS = 3
_CELL = 19  # points: what a figure such as 0.55 needs


def degradation(analysis: Analysis, metric: str, methods: Sequence[str]) -> Figure | None:
    """A panel for each corruption, with each method's metric against severity.

    Bands are for a few methods only, and not for two seeds, whose interval is far wider than any gap.
    """
    results, names = analysis.results, analysis.results.corruptions
    if not names:
        return None
    check_lines(methods)
    titles = [
        wording.corruption_title(name) + (f" {SEEN}" if results.seen_by(name) else "") for name in names
    ]
    figure, axes = panels(analysis, titles, 75, 70 if len(names) > 6 else 95, sharey=True)
    banded = len(methods) <= _MOST_BANDS and all(len(results.methods[method]) != 2 for method in methods)
    has_bands = has_collapses = False
    for axis, name in zip(axes, names, strict=True):
        conditions = [CLEAN, *results.conditions_of(name)]
        severities = [condition.severity for condition in conditions]
        for method in methods:
            estimates = [analysis.estimate(method, condition, metric) for condition in conditions]
            values = [estimate.mean if estimate else np.nan for estimate in estimates]
            (line,) = axis.plot(severities, values, **look(analysis, method))
            for condition, estimate in zip(conditions, estimates, strict=True):
                if estimate and analysis.has_collapsed(method, condition):
                    axis.annotate(
                        COLLAPSED,
                        (condition.severity, estimate.mean),
                        color=line.get_color(),
                        **_BESIDE_A_POINT,
                    )
                    has_collapses = True
            intervals = [estimate.interval if estimate else None for estimate in estimates]
            if banded and any(intervals):
                low, high = np.transpose([interval or (np.nan, np.nan) for interval in intervals])
                axis.fill_between(severities, low, high, color=line.get_color(), alpha=0.13, linewidth=0)
                has_bands = True
        axis.xaxis.set_major_locator(MaxNLocator(3) if name == SWEEP else MaxNLocator(6, integer=True))
    figure.supylabel(wrapped(metric_title(analysis, metric), 72 * figure.get_figheight() - 15), ma="center")

    below = [_severity_label(names), "0 is clean"]
    if has_bands:
        below.append("bands are 95% intervals")
    if has_collapses:
        below.append(_COLLAPSE_MEANING)
    have_seen = dict.fromkeys(method for name in names for method in results.seen_by(name))
    if have_seen:
        below.append(f"{SEEN} seen by {listing(have_seen, 3)}")
    label_below(figure, analysis, "; ".join(below))
    return with_legend(figure, analysis, methods)


def _severity_label(corruptions: list[str]) -> str:
    if corruptions == [SWEEP]:
        return "σ"
    return "Severity, or σ of the sweep" if SWEEP in corruptions else "Severity"


def heatmap(analysis: Analysis, metric: str, methods: Sequence[str]) -> Figure | None:
    """A panel for each method, of corruptions × severities. All the analysis's methods share one scale."""
    results = analysis.results
    names = [name for name in results.corruptions if name != SWEEP]
    if not names:
        return None
    severities = sorted({condition.severity for name in names for condition in results.conditions_of(name)})
    grid = [[Condition(name, severity) for severity in severities] for name in names]

    def values_of(method: str) -> NDArray[np.float64]:
        return np.array(
            [[mean_or_nan(analysis, method, condition, metric) for condition in row] for row in grid]
        )

    def text(method: str, condition: Condition) -> str:
        estimate = analysis.estimate(method, condition, metric)
        if estimate is None:
            return ""
        digits = 2 if abs(estimate.mean) < 10 else 0
        return f"{estimate.mean:z.{digits}f}{analysis.marks(method, condition)}"

    all_values = np.array([values_of(method) for method in analysis.methods])
    if np.isnan(all_values).all():
        return None
    are_of_one_list = len({name.rpartition("/")[0] for name in names}) == 1
    titles = [
        wording.corruption_title(name.rpartition("/")[2] if are_of_one_list else name) for name in names
    ]
    labels = [shortened(title, 0.38 * width_of(analysis)) for title in titles]
    any_seen = any(map(results.seen_by, names))
    any_collapsed = any(
        analysis.has_collapsed(method, condition) for method in methods for row in grid for condition in row
    )
    panel_width = (_CELL + 4 * (any_seen + any_collapsed)) * len(severities) + 8
    margin = max(map(room_for, labels)) + 6
    if panel_width + margin > width_of(analysis):
        raise LeftOut(f"{len(severities)} severities need a larger --width")

    figure, axes = panels(
        analysis, methods, max(panel_width, 60), 10.5 * len(names) + 18, margin, sharey=True
    )
    badness = np.vectorize(results.metrics[metric].badness)
    scale = {"vmin": np.nanmin(badness(all_values)), "vmax": np.nanmax(badness(all_values))}
    for axis, method in zip(axes, methods, strict=True):
        texts = [[text(method, condition) for condition in row] for row in grid]
        draw_matrix(axis, badness(values_of(method)), texts, cmap="viridis_r", **scale)
        axis.set_xticks(range(len(severities)), [f"{severity:g}" for severity in severities])
        axis.set_yticks(range(len(names)), labels)
    below = [f"{metric_title(analysis, metric)} by severity", "lighter is better"]
    if any_collapsed:
        below.append(_COLLAPSE_MEANING)
    if any_seen:
        below.append(f"{SEEN} seen in training or calibration")
    label_below(figure, analysis, "; ".join(below))
    return figure
