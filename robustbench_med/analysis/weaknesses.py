"""Where a method is at its worst. How much is too much is for the user to say, with an envelope or a gate."""

from dataclasses import dataclass
from math import inf

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Scope
from robustbench_med.core.conditions import Condition

Worst = tuple[Condition, float]  # a condition, with the value of a metric under it


@dataclass(frozen=True)
class Weakness:
    """Where one method does worst."""

    tested: bool  # under any corruption
    least_agreement: Worst | None  # with its agreement with the labels, such as its kappa
    collapses: list[Condition]  # that with the least agreement first
    worst_calibrated: Worst | None  # with its calibration error


def weakness(analysis: Analysis, method: str) -> Weakness:
    """Where a method agrees least with the labels, collapses, and is worst calibrated."""
    headlines, cells = analysis.results.headlines, analysis.method_cells[method]

    def harm(condition: Condition) -> float:
        agreement = cells[condition].estimates.get(headlines.agreement)
        return analysis.results.metrics[headlines.agreement].badness(agreement.mean) if agreement else inf

    collapses = [condition for condition, cell in cells.items() if cell.collapsed]
    return Weakness(
        tested=any(not condition.is_clean for condition in cells),
        least_agreement=worst(analysis, method, headlines.agreement),
        collapses=sorted(collapses, key=harm, reverse=True),
        worst_calibrated=worst(analysis, method, headlines.calibration) if headlines.calibration else None,
    )


def worst(analysis: Analysis, method: str, key: str) -> Worst | None:
    """The first condition under which a method's metric is at its worst; None if it has no value."""
    metric, cells = analysis.results.metrics[key], analysis.method_cells[method]
    values = {
        condition: cell.estimates[key].mean for condition, cell in cells.items() if key in cell.estimates
    }
    return max(values.items(), key=lambda pair: metric.badness(pair[1]), default=None)


def weakest_classes(analysis: Analysis, method: str, scope: Scope, family: str) -> list[str]:
    """The classes with the worst printed value of a metric; none if all are equal.

    Args:
        family: the metric that each class has, such as `recall`.
    """
    estimates = analysis.estimates(method, scope)
    badness = {
        metric.class_name: round(metric.badness(round(estimates[key].mean, 3)), 3)
        for key, metric in analysis.results.metrics.items()
        if metric.family == family and metric.class_name and key in estimates
    }
    levels = sorted(set(badness.values()))
    return [name for name in badness if badness[name] == levels[-1]] if len(levels) > 1 else []
