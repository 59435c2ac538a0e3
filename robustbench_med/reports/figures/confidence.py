"""The figures of the methods' confidence: whether it is calibrated, and whether it tells their errors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import Condition
from robustbench_med.metrics.curves import COVERAGES
from robustbench_med.reports import wording
from robustbench_med.reports.figures.parts import check_lines, curves_under, label_below
from robustbench_med.reports.figures.style import look, panels, with_legend


def reliability(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """A reliability diagram for each method, above bars of how many predictions each bin has."""
    by_method = curves_under(analysis, condition, methods)
    if not by_method or not analysis.results.headlines.calibration:
        return None
    figure, axes = panels(analysis, list(by_method), 75, 85 if len(by_method) > 2 else 140, sharey=True)
    for axis, (method, curves) in zip(axes, by_method.items(), strict=True):
        counts, confidence, accuracy = np.array([curves.counts, curves.confidence, curves.accuracy], float)
        used, bins = counts > 0, len(counts)
        axis.bar(
            (np.flatnonzero(used) + 0.5) / bins, counts[used] / counts.sum(), 0.9 / bins, color="0.8", lw=0
        )
        axis.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=0.6)
        axis.plot(confidence[used], accuracy[used], **look(analysis, method, linestyle="-"))
        axis.set(xlim=(0, 1.03), ylim=(0, 1.03))
        axis.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    headlines = analysis.results.headlines
    stated, observed = ("Risk", "Share of positives") if headlines.risk_of else ("Confidence", "Accuracy")
    figure.supylabel(observed)
    counted = wording.in_counted_units(headlines.unit, analysis.results)
    label_below(figure, analysis, f"{stated} {wording.where(condition)}; bars are the shares of {counted}")
    return figure


def risk_coverage(analysis: Analysis, condition: Condition, methods: Sequence[str]) -> Figure | None:
    """The error among the images that are kept, as less and less confident ones are."""
    by_method = curves_under(analysis, condition, methods)
    risks = {method: curves.risks for method, curves in by_method.items() if curves.risks}
    if analysis.results.has_thresholds or not risks:
        return None
    check_lines(methods)
    figure, (axis,) = panels(analysis, [f"Risk and coverage {wording.where(condition)}"], 1, 140)
    for index, method in enumerate(risks):
        axis.plot(COVERAGES, risks[method], markevery=(index % 10, 10), **look(analysis, method))
    axis.set(xlabel="Share of images kept, most confident first", ylabel="Error")
    return with_legend(figure, analysis, list(risks))
