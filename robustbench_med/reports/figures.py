"""The vector figures of a report."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition
from robustbench_med.core.errors import listing
from robustbench_med.metrics.curves import COVERAGES, Curves

STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper"),
    "text.parse_math": False,
    "pdf.fonttype": 42,
}
PALETTE: list[str] = sns.color_palette("colorblind").as_hex()
_MARKERS = "os^Dv<>"  # so that methods differ in more than colour


def figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    """Each figure that the results can fill, by file name. Draw and save them under `STYLE`."""
    headlines = analysis.results.headlines
    metrics = {"degradation": headlines.tabled, "heatmap": (headlines.agreement, headlines.calibration)}
    for kind, of_metric in OF_A_METRIC.items():
        for metric in metrics[kind]:
            if figure := of_metric(analysis, metric):
                yield f"{kind}-{metric}.pdf", figure
    for kind, of_condition in OF_A_CONDITION.items():
        if figure := of_condition(analysis, CLEAN):
            yield f"{kind}.pdf", figure
    if figure := training(analysis, headlines.tabled[:2]):
        yield "training.pdf", figure


def _curves(analysis: Analysis, condition: Condition) -> dict[str, Curves]:
    cells = {method: own.get(condition) for method, own in analysis.method_cells.items()}
    return {method: cell.curves for method, cell in cells.items() if cell and cell.curves}


def _mean(analysis: Analysis, method: str, condition: Condition, metric: str) -> float:
    return found.mean if (found := analysis.estimate(method, condition, metric)) else np.nan


def _where(condition: Condition) -> str:
    return "on clean images" if condition.is_clean else f"under {condition.title}"


def _panels(
    titles: Sequence[str], width: float = 2.6, height: float = 2.2, **shared: Any
) -> tuple[Figure, list[Axes]]:
    columns = min(4, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(4, width * columns), height * rows + 0.6), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axis, name in zip(axes, titles, strict=False):
        axis.set_title(name)
    for axis in axes[len(titles) :]:
        axis.remove()
    return figure, axes[: len(titles)]


def _look(analysis: Analysis, method: str) -> dict[str, Any]:
    index = analysis.methods.index(method)
    return {
        "color": PALETTE[index % len(PALETTE)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3.5,
    }


def _with_legend(figure: Figure, analysis: Analysis) -> Figure:
    handles = [figure.axes[0].plot([], [], **_look(analysis, method))[0] for method in analysis.methods]
    figure.legend(
        handles, analysis.methods, loc="outside upper center", ncols=min(3, len(handles)), frameon=False
    )
    return figure


def _degradation(analysis: Analysis, metric: str) -> Figure | None:
    results = analysis.results
    if not (titles := {name: "Gaussian noise" if name == SWEEP else name for name in results.corruptions}):
        return None
    for name in filter(results.seen_by, titles):
        titles[name] += f"\n‡ seen by {listing(results.seen_by(name), 2)}"
    figure, axes = _panels(list(titles.values()), sharey=True)
    for axis, name in zip(axes, titles, strict=True):
        conditions = [CLEAN, *results.conditions_of(name)]
        steps = [each.severity for each in conditions]
        for method in analysis.methods:
            look, found = (
                _look(analysis, method),
                [analysis.estimate(method, each, metric) for each in conditions],
            )
            axis.plot(steps, [each.mean if each else np.nan for each in found], **look)
            low, high = np.transpose(
                [each.interval if each and each.interval else (np.nan, np.nan) for each in found]
            )
            axis.fill_between(steps, low, high, color=look["color"], alpha=0.15, linewidth=0)
        axis.set_xlabel("σ" if name == SWEEP else "severity")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=name != SWEEP))
    bands = ", with 95% bands" if results.metrics[metric].has_interval else ""
    figure.supylabel(results.metrics[metric].heading + bands, fontsize="medium")
    return _with_legend(figure, analysis)


def _heatmap(analysis: Analysis, metric: str) -> Figure | None:
    results, methods = analysis.results, analysis.methods
    if not (names := [name for name in results.corruptions if name != SWEEP]):
        return None
    steps = sorted({each.severity for name in names for each in results.conditions_of(name)})
    grids = np.array(
        [[[_mean(analysis, m, Condition(n, step), metric) for step in steps] for n in names] for m in methods]
    )
    known = grids[~np.isnan(grids)]
    figure, axes = _panels(methods, 0.9 + 0.45 * len(steps), 0.7 + 0.25 * len(names), sharey=True)
    for axis, grid, method in zip(axes, grids, methods, strict=True):
        marks = [" ‡" if method in results.seen_by(name) else "" for name in names]
        sns.heatmap(
            pd.DataFrame(grid, names, [f"{step:g}" for step in steps]),
            ax=axis,
            vmin=known.min(initial=1),
            vmax=known.max(initial=0),
            cmap="viridis" if results.metrics[metric].higher_is_better else "viridis_r",
            annot=[[f"{value:z.2f}{mark}" for value in row] for row, mark in zip(grid, marks, strict=True)],
            fmt="",
            cbar=False,
            yticklabels=True,
        )
        axis.set_xlabel("severity")
        axis.tick_params(axis="y", rotation=0)
        axis.grid(False)
    seen = "; ‡ seen in training or calibration" if any(map(results.seen_by, names)) else ""
    figure.suptitle(results.metrics[metric].heading + seen)
    return figure


def _recall(analysis: Analysis, condition: Condition) -> Figure | None:
    keys = {each.class_name: key for key, each in analysis.results.metrics.items() if each.family == "recall"}
    if not keys or condition not in analysis.results.conditions:
        return None
    figure, (axis,) = _panels([f"Recall {_where(condition)}"], 6, min(30, 1 + 0.3 * len(keys)))
    for index, method in enumerate(analysis.methods):
        values = [_mean(analysis, method, condition, key) for key in keys.values()]
        places = np.arange(len(keys)) + 0.6 * ((index + 0.5) / len(analysis.methods) - 0.5)
        axis.plot(values, places, linestyle="", **_look(analysis, method))
    axis.set_yticks(range(len(keys)), list(map(str, keys)))
    axis.set(xlim=(-0.02, 1.02), ylim=(len(keys) - 0.5, -0.5))
    return _with_legend(figure, analysis)


def _reliability(analysis: Analysis, condition: Condition) -> Figure | None:
    if not (by_method := _curves(analysis, condition)):
        return None
    figure, axes = _panels(list(by_method), 2.8, 2.6, sharey=True)
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        counts, confidence, accuracy = np.array([curves.counts, curves.confidence, curves.accuracy], float)
        used, bins = counts > 0, len(counts)
        bars = axis.bar(
            (np.flatnonzero(used) + 0.5) / bins, counts[used] / counts.sum(), 0.9 / bins, color="0.8"
        )
        axis.bar_label(bars, [f"{count:.0f}" for count in counts[used]], fontsize=5, rotation=90, padding=2)
        axis.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=0.8)
        axis.plot(confidence[used], accuracy[used], **_look(analysis, method))
        axis.set(xlim=(0, 1), ylim=(0, 1.05), xlabel="confidence")
    figure.supylabel("accuracy; bars: images per bin", fontsize="medium")
    return figure


def _risk(analysis: Analysis, condition: Condition) -> Figure | None:
    if not (by_method := _curves(analysis, condition)):
        return None
    figure, (axis,) = _panels([f"Risk and coverage {_where(condition)}"], 4.5, 2.8)
    for method, curves in by_method.items():
        axis.plot(COVERAGES, curves.risks, markevery=5, **_look(analysis, method))
    axis.set(xlabel="share of images kept, most confident first", ylabel="error")
    return _with_legend(figure, analysis)


def _confusion(analysis: Analysis, condition: Condition) -> Figure | None:
    matrices = {
        method: each.confusion for method, each in _curves(analysis, condition).items() if each.confusion
    }
    if not matrices:
        return None
    classes = list(analysis.results.basis.classes)
    side = 1 + 0.4 * len(classes) + 0.05 * max(map(len, classes))
    figure, axes = _panels(list(matrices), side, side)
    for axis, matrix in zip(axes, matrices.values(), strict=True):
        counts = pd.DataFrame(matrix, classes, classes)
        shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
        sns.heatmap(shares, ax=axis, vmin=0, vmax=1, cmap="Blues", annot=counts, fmt=".0f", cbar=False)
        axis.set(xlabel="predicted", ylabel="label")
        axis.tick_params(axis="y", rotation=0)
    return figure


def training(analysis: Analysis, metrics: Sequence[str]) -> Figure | None:
    """Validation metrics by epoch, with a panel for each stage and metric."""
    results = analysis.results
    stages = dict.fromkeys(epoch.stage for model in results.models for epoch in model.history)
    if not (panels := [(stage, metric) for stage in stages for metric in metrics]):
        return None
    titles = [f"{stage}: validation {results.metrics[metric].title}" for stage, metric in panels]
    figure, axes = _panels(titles, sharey=True)
    for axis, (stage, metric) in zip(axes, panels, strict=True):
        for model in results.models:
            if values := [epoch.validation.get(metric) for epoch in model.history if epoch.stage == stage]:
                look, every = _look(analysis, model.method), max(1, len(values) // 12)
                axis.plot(range(1, len(values) + 1), np.array(values, float), markevery=every, **look)
        axis.set_xlabel("epoch")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _with_legend(figure, analysis)


# The figures by kind. Each gives None if the results hold nothing for it.
OF_A_METRIC = {"degradation": _degradation, "heatmap": _heatmap}
OF_A_CONDITION = {
    "recall": _recall,
    "reliability": _reliability,
    "risk-coverage": _risk,
    "confusion": _confusion,
}
