"""What is marked beside the figure of a subgroup, or of another test set."""

from collections.abc import Iterable
from dataclasses import dataclass

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.analysis.subgroups import Gap, clearly_lags
from robustbench_med.core.conditions import Condition


def is_clear(gap: Gap | None) -> bool:
    """Whether a gap's confidence interval leaves out zero."""
    return gap is not None and gap.interval is not None and (gap.interval[0] > 0 or gap.interval[1] < 0)


def is_too_small(of_subgroup: Estimate | None, of_all: Estimate | None) -> bool:
    """Whether a subgroup lacks a value, or an interval, that the whole test set has."""
    if of_all is None:
        return False
    return of_subgroup is None or (of_subgroup.interval is None and of_all.interval is not None)


@dataclass(frozen=True)
class WorstSubgroup:
    """The subgroup in which a method's metric is at its worst, and under which condition."""

    name: str
    condition: Condition
    estimate: Estimate
    lags: bool  # it is clearly worse than the rest


def worst_subgroup(
    analysis: Analysis, method: str, key: str, conditions: Iterable[Condition]
) -> WorstSubgroup | None:
    """Of the subgroups that are the worst of their columns under any of these conditions, the worst.

    It is None if no column has two subgroups that are large enough for an interval.
    """
    metric, cells = analysis.results.metrics[key], analysis.subgroups.get(method, {})
    found = []
    for condition in conditions:
        for name, cell in cells.get(condition, {}).items():
            if key in cell.worst_in:
                lags = key in cell.gaps and clearly_lags(cell.gaps[key].interval, metric)
                found.append(WorstSubgroup(name, condition, cell.estimates[key], lags))
    return max(found, key=lambda subgroup: metric.badness(subgroup.estimate.mean), default=None)
