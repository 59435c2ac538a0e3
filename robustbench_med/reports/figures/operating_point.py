"""The figures of an operating point: ROC, precision–recall and decision curves, and the risks by class."""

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
    GUIDE,
    MOST_LINES,
    LeftOut,
    check_lines,
    curves_under,
    label_below,
    mean_or_nan,
)
from robustbench_med.reports.figures.style import look, look_of, panels, with_key

_POINT: dict[str, Any] = {"color": "black", "marker": "D", "markersize": 4, "linestyle": ""}


def _risk_curves(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> dict[str, RiskCurves]:
    by_method = curves_under(analysis, condition, methods)
    return {method: curves.of_risk for method, curves in by_method.items() if curves.of_risk}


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
    by_method = _risk_curves(analysis, condition, methods)
    if not by_method:
        return None
    results = analysis.results
    if len(results.corruptions) > MOST_LINES:
        raise LeftOut(f"{len(results.corruptions)} corruptions are too many for one panel")
    looks = {name: look_of(index, linewidth=0.6) for index, name in enumerate(results.corruptions)}
    figure, axes = _unit_panels(analysis, list(by_method))
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        axis.plot(RATES, curve(curves), color="black")
        for name, trail_look in looks.items():
            trail = [point(method, step) for step in (CLEAN, *results.conditions_of(name))]
            axis.plot(*np.transpose(trail), **trail_look)
        axis.plot(*point(method, CLEAN), **_POINT)
        axis.set_ylim(-0.02, 1.02)
    x_label, y_label = labels
    figure.supylabel(y_label)
    trails = "; each trail is the threshold's point at rising severities" if looks else ""
    label_below(figure, analysis, x_label + trails)
    key = {wording.capitalised(wording.where(condition)): {"color": "black"}, "Threshold, clean": _POINT}
    return with_key(figure, analysis, key | {wording.corruption_title(name): looks[name] for name in looks})


def roc(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    def point(method: str, under: Condition) -> tuple[float, float]:
        specificity = mean_or_nan(analysis, method, under, "specificity")
        return 1 - specificity, mean_or_nan(analysis, method, under, "sensitivity")

    labels = "1 − specificity", "Sensitivity"
    return _with_operating_points(analysis, condition, methods, lambda curves: curves.roc, point, labels)


def precision_recall(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    def point(method: str, under: Condition) -> tuple[float, float]:
        sensitivity = mean_or_nan(analysis, method, under, "sensitivity")
        return sensitivity, mean_or_nan(analysis, method, under, "ppv")

    labels = "Sensitivity (recall)", "PPV (precision)"
    return _with_operating_points(
        analysis, condition, methods, lambda curves: curves.precision, point, labels
    )


def decision_curve(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """Net benefit against the threshold, beside that of flagging everyone and nobody."""
    by_method = _risk_curves(analysis, condition, methods)
    if not by_method:
        return None
    check_lines(methods)
    figure, (axis,) = panels(analysis, [f"Decision curve {wording.where(condition)}"], 1, 140)
    of_all = next(iter(by_method.values())).benefit_of_all
    guides = {"Flag all": GUIDE, "Flag none": GUIDE | {"linestyle": "-"}}
    axis.plot(THRESHOLDS, of_all, **guides["Flag all"])
    axis.axhline(0, **guides["Flag none"])
    for index, (method, curves) in enumerate(by_method.items()):
        axis.plot(THRESHOLDS, curves.benefit, markevery=(index % 10, 10), **look(analysis, method))
    top = 1.1 * max(0.01, of_all[0], *(max(curves.benefit) for curves in by_method.values()))
    axis.set(xlim=(0, 1), ylim=(-0.25 * top, top), xlabel="Threshold", ylabel="Net benefit")
    return with_key(figure, analysis, {method: look(analysis, method) for method in by_method} | guides)


def risks(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """The distribution of the risks in each class."""
    by_method = _risk_curves(analysis, condition, methods)
    if not by_method:
        return None
    negative, positive = analysis.results.basis.classes
    looks: dict[str, dict[str, Any]] = {negative: {"color": "0.7"}, positive: {"color": look_of(1)["color"]}}
    figure, axes = _unit_panels(analysis, list(by_method))
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        edges = np.linspace(0, 1, len(curves.positives) + 1)
        axis.stairs(curves.negatives, edges, fill=True, **looks[negative])
        axis.stairs(curves.positives, edges, linewidth=1.2, **looks[positive])
        for model in analysis.results.methods[method]:
            axis.axvline(model.threshold or 0, **GUIDE)
    figure.supylabel("Share of the class")
    label_below(figure, analysis, f"Risk {wording.where(condition)}; dashes mark the threshold")
    return with_key(figure, analysis, looks | {negative: looks[negative] | {"linewidth": 5}})
