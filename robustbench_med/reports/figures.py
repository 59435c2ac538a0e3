"""The vector figures of a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustbench_med.errors import listing
from robustbench_med.metrics import METRICS
from robustbench_med.reports.details import Detail
from robustbench_med.reports.view import CLEAN, View, title
from robustbench_med.runs.schema import SWEEP
from robustbench_med.stats.results import COVERAGES, Condition

STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper"),
    "text.parse_math": False,
    "pdf.fonttype": 42,
}
PALETTE: list[str] = sns.color_palette("colorblind").as_hex()
_MARKERS = "os^Dv<>"  # so that methods differ in more than colour


def figures(
    view: View, details: Mapping[tuple[str, Condition], Detail], histories: Sequence[dict[str, Any]]
) -> Iterator[tuple[str, Figure]]:
    """Each figure that the results can fill, by file name. Draw and save them under `STYLE`."""
    if view.corruptions:
        for metric in view.headlines:
            yield f"degradation-{metric}.pdf", _degradation(view, metric)
    if set(view.corruptions) - {SWEEP}:
        for metric in (view.kappa, "ece"):
            yield f"heatmap-{metric}.pdf", _heatmap(view, metric)
    if view.classes and CLEAN in view.conditions:
        yield "recall.pdf", _recall(view)
    if clean := {method: details[method, CLEAN] for method in view.methods if (method, CLEAN) in details}:
        yield "reliability.pdf", _reliability(view, clean)
        yield "risk-coverage.pdf", _risk(view, clean)
        if all(detail.confusion is not None for detail in clean.values()):
            yield "confusion.pdf", _confusion(view, clean)
    if histories:
        yield "training.pdf", _training(view, histories)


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


def _look(view: View, method: str) -> dict[str, Any]:
    index = view.methods.index(method)
    return {
        "color": PALETTE[index % len(PALETTE)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3.5,
    }


def _with_legend(figure: Figure, view: View) -> Figure:
    handles = [figure.axes[0].plot([], [], **_look(view, method))[0] for method in view.methods]
    figure.legend(
        handles, view.methods, loc="outside upper center", ncols=min(3, len(handles)), frameon=False
    )
    return figure


def _degradation(view: View, metric: str) -> Figure:
    titles = {name: "Gaussian noise" if name == SWEEP else name for name in view.corruptions}
    for name in filter(view.seen_by, view.corruptions):
        titles[name] += f"\n‡ seen by {listing(view.seen_by(name), 2)}"
    figure, axes = _panels(list(titles.values()), sharey=True)
    for axis, name in zip(axes, view.corruptions, strict=True):
        steps = [0, *view.severities(name)]
        for method in view.methods:
            stats = [view.stat(method, (name, step) if step else CLEAN, metric) for step in steps]
            axis.plot(steps, [stat.mean if stat else np.nan for stat in stats], **_look(view, method))
            low, high = np.transpose(
                [stat.band if stat and stat.band else (np.nan, np.nan) for stat in stats]
            )
            axis.fill_between(steps, low, high, color=_look(view, method)["color"], alpha=0.15, linewidth=0)
        axis.set_xlabel("σ" if name == SWEEP else "severity")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=name != SWEEP))
    figure.supylabel(f"{title(metric)}, with 95% bands", fontsize="medium")
    return _with_legend(figure, view)


def _heatmap(view: View, metric: str) -> Figure:
    names = [name for name in view.corruptions if name != SWEEP]
    steps = sorted({step for name in names for step in view.severities(name)})
    grids = np.array(
        [
            [[s.mean if (s := view.stat(m, (n, step), metric)) else np.nan for step in steps] for n in names]
            for m in view.methods
        ]
    )
    known = grids[~np.isnan(grids)]
    figure, axes = _panels(view.methods, 0.9 + 0.45 * len(steps), 0.7 + 0.25 * len(names), sharey=True)
    for axis, grid, method in zip(axes, grids, view.methods, strict=True):
        marks = [" ‡" * (method in view.seen_by(name)) for name in names]
        sns.heatmap(
            pd.DataFrame(grid, names, [f"{step:g}" for step in steps]),
            ax=axis,
            vmin=known.min(initial=1),
            vmax=known.max(initial=0),
            cmap="viridis" if METRICS[metric].higher_is_better else "viridis_r",
            annot=[[f"{value:z.2f}{mark}" for value in row] for row, mark in zip(grid, marks, strict=True)],
            fmt="",
            cbar=False,
            yticklabels=True,
        )
        axis.set_xlabel("severity")
        axis.tick_params(axis="y", rotation=0)
        axis.grid(False)
    figure.suptitle(title(metric) + "; ‡ seen in training or calibration" * any(map(view.seen_by, names)))
    return figure


def _recall(view: View) -> Figure:
    figure, (axis,) = _panels(["Recall on clean images"], 6, min(30, 1 + 0.3 * len(view.classes)))
    for index, method in enumerate(view.methods):
        stats = [view.stat(method, CLEAN, f"recall_{name}") for name in view.classes]
        places = np.arange(len(stats)) + 0.6 * ((index + 0.5) / len(view.methods) - 0.5)
        axis.plot([s.mean if s else np.nan for s in stats], places, linestyle="", **_look(view, method))
    axis.set_yticks(range(len(view.classes)), view.classes)
    axis.set(xlim=(-0.02, 1.02), ylim=(len(view.classes) - 0.5, -0.5))
    return _with_legend(figure, view)


def _reliability(view: View, clean: Mapping[str, Detail]) -> Figure:
    figure, axes = _panels(list(clean), 2.8, 2.6, sharey=True)
    for axis, (method, detail) in zip(axes, clean.items(), strict=True):
        used, bins = detail.counts > 0, len(detail.counts)
        bars = axis.bar(
            (np.flatnonzero(used) + 0.5) / bins,
            detail.counts[used] / detail.counts.sum(),
            0.9 / bins,
            color="0.8",
        )
        axis.bar_label(
            bars, [f"{count:.0f}" for count in detail.counts[used]], fontsize=5, rotation=90, padding=2
        )
        axis.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=0.8)
        axis.plot(detail.confidence[used], detail.accuracy[used], **_look(view, method))
        axis.set(xlim=(0, 1), ylim=(0, 1.05), xlabel="confidence")
    figure.supylabel("accuracy; bars: images per bin", fontsize="medium")
    return figure


def _risk(view: View, clean: Mapping[str, Detail]) -> Figure:
    figure, (axis,) = _panels(["Risk and coverage on clean images"], 4.5, 2.8)
    for method, detail in clean.items():
        axis.plot(COVERAGES, detail.risks, markevery=5, **_look(view, method))
    axis.set(xlabel="share of images kept, most confident first", ylabel="error")
    return _with_legend(figure, view)


def _confusion(view: View, clean: Mapping[str, Detail]) -> Figure:
    side = 1 + 0.4 * len(view.classes) + 0.05 * max(map(len, view.classes))
    figure, axes = _panels(list(clean), side, side)
    for axis, detail in zip(axes, clean.values(), strict=True):
        counts = pd.DataFrame(detail.confusion, view.classes, view.classes)
        shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
        sns.heatmap(shares, ax=axis, vmin=0, vmax=1, cmap="Blues", annot=counts, fmt=".0f", cbar=False)
        axis.set(xlabel="predicted", ylabel="label")
        axis.tick_params(axis="y", rotation=0)
    return figure


def _training(view: View, histories: Sequence[dict[str, Any]]) -> Figure:
    panels = [
        (stage, metric)
        for stage in dict.fromkeys(h["stage"] for h in histories)
        for metric in ("accuracy", "macro_f1")
    ]
    figure, axes = _panels(
        [f"{stage}: validation {METRICS[metric].title}" for stage, metric in panels], sharey=True
    )
    for axis, (stage, metric) in zip(axes, panels, strict=True):
        for entry in (
            each for each in histories if each["stage"] == stage and each["method"] in view.methods
        ):
            values = [epoch[f"val_{metric}"] for epoch in entry["epochs"]]
            axis.plot(
                range(1, len(values) + 1),
                values,
                markevery=max(1, len(values) // 12),
                **_look(view, entry["method"]),
            )
        axis.set_xlabel("epoch")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _with_legend(figure, view)
