"""What a reader wants first: which method is best, whether its lead is real, and where each breaks."""

import math
from dataclasses import dataclass
from itertools import takewhile

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.comparisons import Comparison
from robustbench_med.analysis.means import Mean
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.stats.intervals import NEGLIGIBLE


@dataclass(frozen=True)
class Winner:
    """The method with the best value of a metric."""

    method: str
    estimate: Estimate
    rivals: int
    not_beaten: list[str] | None  # the rivals that it is not significantly ahead of; None if not tested


@dataclass(frozen=True)
class Weakness:
    """Where one method fails."""

    tested: bool  # under any corruption
    breaks: list[Condition] | None  # None if it has no clean result above chance
    collapses: list[Condition]
    worst_calibrated: tuple[Condition, float] | None


def comparisons_under(analysis: Analysis, under: Condition | Mean) -> list[Comparison]:
    """The comparisons of a condition or a mean. A mean of one condition is that condition."""
    if isinstance(under, Mean) and len(under.conditions) > 1:
        return [each for each in analysis.comparisons if each.mean == under.name]
    condition = under.conditions[0] if isinstance(under, Mean) else under
    return [each for each in analysis.comparisons if each.condition == condition]


def ranking(
    analysis: Analysis, under: Condition | Mean, metric: str, without: str | None = None
) -> list[str]:
    """The methods that have a value under a condition or in a mean, the best first.

    One that has collapsed is left out: always saying the commonest class, at its rate, has an ECE of 0.
    """
    if metric in analysis.results.unranked:
        return []
    field = {
        method: analysis.results.metrics[metric].badness(found.mean)
        for method in analysis.methods
        if method != without
        if (found := analysis.estimate(method, under, metric)) and not analysis.has_collapsed(method, under)
    }
    return sorted(field, key=field.__getitem__)


def winner(analysis: Analysis, under: Condition | Mean, metric: str) -> Winner | None:
    """The first of the `ranking`, and how its tests came out."""
    if isinstance(under, Mean) and len(under.conditions) == 1:
        under = under.conditions[0]
    if not (field := ranking(analysis, under, metric)):
        return None
    best, estimate = field[0], analysis.estimate(field[0], under, metric)
    assert estimate is not None
    outcomes = {
        rival: each.better
        for each in comparisons_under(analysis, under)
        if each.metric == metric and best in (each.method, each.against)
        if (rival := each.against if each.method == best else each.method) in field
    }
    not_beaten = [rival for rival, better in outcomes.items() if better != best]
    is_settled = bool(not_beaten) or len(outcomes) == len(field) - 1
    return Winner(best, estimate, len(field) - 1, not_beaten if is_settled else None)


def weakness(analysis: Analysis, method: str) -> Weakness:
    """A method breaks at a corruption's first severity where its agreement is under half of its clean one."""
    headlines, cells = analysis.results.headlines, analysis.method_cells[method]
    agreement, errors = (
        {condition: cell.estimates[key].mean for condition, cell in cells.items() if key in cell.estimates}
        for key in (headlines.agreement, headlines.calibration)
    )
    broken: dict[str, Condition] = {}
    agreement = {condition: value - headlines.chance for condition, value in agreement.items()}
    clean = agreement.get(CLEAN, 0)
    for condition, value in agreement.items():
        if value < clean / 2:
            broken.setdefault(condition.corruption, condition)
    return Weakness(
        tested=any(not condition.is_clean for condition in cells),
        breaks=list(broken.values()) if clean > 0 else None,
        collapses=[condition for condition, cell in cells.items() if cell.collapsed],
        worst_calibrated=max(errors.items(), key=lambda item: item[1], default=None),
    )


@dataclass(frozen=True)
class Holding:
    """How far into each corruption a method's share stays near its clean one."""

    floor: float  # the highest multiple of 0.05 that is at least 0.05 below the clean value
    up_to: list[Condition]  # of each corruption that it falls under later, the last severity before that
    falls_at_once: list[Condition]  # the mildest severities, where it is below already
    throughout: list[str]  # the corruptions that it never falls under


def holding(analysis: Analysis, method: str, key: str) -> Holding | None:
    """By the values, not their bounds. None without a clean value that has room to fall."""
    clean = analysis.estimate(method, CLEAN, key)
    if clean is None or (floor := math.floor(20 * clean.mean - 1 + NEGLIGIBLE) / 20) <= 0:
        return None
    found = Holding(floor, [], [], [])
    for name in analysis.results.corruptions:
        tested = {
            c: each.mean
            for c in analysis.results.conditions_of(name)
            if (each := analysis.estimate(method, c, key))
        }
        held = list(takewhile(lambda c: tested[c] >= floor - NEGLIGIBLE, tested))  # noqa: B023
        if held and len(held) == len(tested):
            found.throughout.append(name)
        elif held:
            found.up_to.append(held[-1])
        elif tested:
            found.falls_at_once.append(next(iter(tested)))
    return found
