"""The figures of an operating point, and of subgroups. Each is None if the results hold nothing for it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.metrics.curves import RATES, THRESHOLDS, RiskCurves
from robustbench_med.reports import wording
from robustbench_med.reports.figures.parts import (
    MOST_LINES,
    LeftOut,
    check_lines,
    curves_under,
    label_below,
    mean_or_nan,
    metric_title,
    where,
)
from robustbench_med.reports.figures.style import (
    LINE,
    PAGE_HEIGHT,
    look,
    look_of,
    panels,
    room_for,
    shortened,
    width_of,
    with_key,
    with_legend,
)

_GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 0.7}
_POINT: dict[str, Any] = {"color": "black", "marker": "D", "markersize": 4, "linestyle": ""}
_MOST_IN_A_FOREST = 4  # methods


def _risk_curves(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> dict[str, RiskCurves]:
    return {m: each.of_risk for m, each in curves_under(analysis, condition, methods).items() if each.of_risk}


def _unit_panels(analysis: Analysis, titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(analysis, titles, 95, 100 if len(titles) > 2 else 150, sharey=True)
    for axis in axes:
        axis.set_xlim(-0.02, 1.02)
        axis.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    return figure, axes


def _with_operating_points(
    analysis: Analysis,
    condition: Condition,
    methods: Sequence[str],
    curve: Callable[[RiskCurves], Sequence[float]],
    point: Callable[[str, Condition], tuple[float, float]],
    labels: tuple[str, str],
) -> Figure | None:
    """Each method's curve, its clean operating point, and the trail of that point under each corruption."""
    if not (by_method := _risk_curves(analysis, condition, methods)):
        return None
    results = analysis.results
    if len(results.corruptions) > MOST_LINES:
        raise LeftOut(f"{len(results.corruptions)} corruptions are too many for one panel")
    looks = {name: look_of(index, linewidth=0.6) for index, name in enumerate(results.corruptions)}
    figure, axes = _unit_panels(analysis, list(by_method))
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        axis.plot(RATES, curve(curves), color="black")
        for name, own in looks.items():
            trail = [point(method, each) for each in (CLEAN, *results.conditions_of(name))]
            axis.plot(*np.transpose(trail), **own)
        axis.plot(*point(method, CLEAN), **_POINT)
        axis.set_ylim(-0.02, 1.02)
    figure.supylabel(labels[1])
    trails = "; each trail is the threshold's point at rising severities" if looks else ""
    label_below(figure, analysis, labels[0] + trails)
    key = {wording.capitalised(where(condition)): {"color": "black"}, "Threshold, clean": _POINT}
    return with_key(figure, analysis, key | {wording.corruption_title(n): own for n, own in looks.items()})


def roc(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    def point(method: str, under: Condition) -> tuple[float, float]:
        return 1 - mean_or_nan(analysis, method, under, "specificity"), mean_or_nan(
            analysis, method, under, "sensitivity"
        )

    labels = "1 − specificity", "Sensitivity"
    return _with_operating_points(analysis, condition, methods, lambda each: each.roc, point, labels)


def precision_recall(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    def point(method: str, under: Condition) -> tuple[float, float]:
        return mean_or_nan(analysis, method, under, "sensitivity"), mean_or_nan(
            analysis, method, under, "ppv"
        )

    labels = "Sensitivity (recall)", "PPV (precision)"
    return _with_operating_points(analysis, condition, methods, lambda each: each.precision, point, labels)


def decision_curve(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    if not (by_method := _risk_curves(analysis, condition, methods)):
        return None
    check_lines(methods)
    figure, (axis,) = panels(analysis, [f"Decision curve {where(condition)}"], 1, 140)
    of_all = next(iter(by_method.values())).benefit_of_all
    guides = {"Flag all": _GUIDE, "Flag none": _GUIDE | {"linestyle": "-"}}
    axis.plot(THRESHOLDS, of_all, **guides["Flag all"])
    axis.axhline(0, **guides["Flag none"])
    for index, (method, curves) in enumerate(by_method.items()):
        axis.plot(THRESHOLDS, curves.benefit, markevery=(index % 10, 10), **look(analysis, method))
    top = 1.1 * max(0.01, of_all[0], *(max(each.benefit) for each in by_method.values()))
    axis.set(xlim=(0, 1), ylim=(-0.25 * top, top), xlabel="Threshold", ylabel="Net benefit")
    return with_key(figure, analysis, {method: look(analysis, method) for method in by_method} | guides)


def risks(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """The distribution of the risks in each class."""
    if not (by_method := _risk_curves(analysis, condition, methods)):
        return None
    negative, positive = analysis.results.basis.classes
    looks: dict[str, dict[str, Any]] = {negative: {"color": "0.7"}, positive: {"color": look_of(1)["color"]}}
    figure, axes = _unit_panels(analysis, list(by_method))
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        edges = np.linspace(0, 1, len(curves.positives) + 1)
        axis.stairs(curves.negatives, edges, fill=True, **looks[negative])
        axis.stairs(curves.positives, edges, linewidth=1.2, **looks[positive])
        for model in analysis.results.methods[method]:
            axis.axvline(model.threshold or 0, **_GUIDE)
    figure.supylabel("Share of the class")
    label_below(figure, analysis, f"Risk {where(condition)}; dashes mark the threshold")
    return with_key(figure, analysis, looks | {negative: looks[negative] | {"linewidth": 5}})


def forest(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """Each subgroup's figures with their intervals, below those of all the images."""
    if not (methods := [each for each in methods if condition in analysis.subgroups.get(each, {})]):
        return None
    check_lines(methods, _MOST_IN_A_FOREST)
    sizes, metrics = (
        {"All images": analysis.results.basis.n, **analysis.subgroup_sizes},
        analysis.shown_metrics()[:2],
    )
    if (height := len(sizes) * (LINE + 2 * len(methods) - 1) + 20) > PAGE_HEIGHT - 50:
        raise LeftOut(f"{len(sizes) - 1} subgroups do not fit a page; subgroups.csv has them")
    labels = [f"{shortened(name, 0.32 * width_of(analysis))} ({n:,})" for name, n in sizes.items()]
    titles = [metric_title(analysis, key) for key in metrics]
    figure, axes = panels(analysis, titles, 1, height, max(map(room_for, labels)) + 6, sharey=True)
    for axis, key in zip(axes, metrics, strict=True):
        for index, method in enumerate(methods):
            own, whole = look(analysis, method, linestyle=""), analysis.estimate(method, condition, key)
            if whole:
                axis.axvline(whole.mean, **_GUIDE | {"color": own["color"]})
            parts = (each.estimates.get(key) for each in analysis.subgroups[method][condition].values())
            for row, found in enumerate([whole, *parts]):
                place = row + 0.7 * ((index + 0.5) / len(methods) - 0.5)
                if found and found.interval:
                    axis.plot(found.interval, [place, place], color=own["color"])
                if found:
                    axis.plot(found.mean, place, **own, alpha=1 if found.interval else 0.35)
        axis.set_yticks(range(len(sizes)), labels)
        axis.set_ylim(len(sizes) - 0.5, -0.5)
    label_below(
        figure,
        analysis,
        f"{wording.capitalised(where(condition))}, with 95% intervals; faint points rest on too few for one",
    )
    return with_legend(figure, analysis, methods, linestyle="")
