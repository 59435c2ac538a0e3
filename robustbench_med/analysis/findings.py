"""What a reader wants first: which method is best, whether its lead is real, and where each breaks."""

from dataclasses import dataclass

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.comparisons import Comparison
from robustbench_med.analysis.means import Mean
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import CLEAN, Condition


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

    breaks: list[Condition] | None  # None if it has no clean result above chance
    collapses: list[Condition]
    worst_calibrated: tuple[Condition, float] | None


@dataclass(frozen=True)
class Tally:
    """In how many single conditions, which neither has seen, each of two methods is significantly better."""

    conditions: int
    wins: int
    losses: int


def comparisons_under(analysis: Analysis, under: Condition | Mean) -> list[Comparison]:
    """The comparisons of a condition or a mean. A mean of one condition is that condition."""
    if isinstance(under, Mean) and len(under.conditions) > 1:
        return [each for each in analysis.comparisons if each.mean == under.name]
    condition = under.conditions[0] if isinstance(under, Mean) else under
    return [each for each in analysis.comparisons if each.condition == condition]


def winner(analysis: Analysis, under: Condition | Mean, metric: str) -> Winner | None:
    """The best method under a condition or in a mean; None if no method has a value there."""
    if isinstance(under, Mean) and len(under.conditions) == 1:
        under = under.conditions[0]
    field = {
        method: found for method in analysis.methods if (found := analysis.estimate(method, under, metric))
    }
    if not field:
        return None
    best = min(field, key=lambda method: analysis.results.metrics[metric].worse_sign * field[method].mean)
    tests = [
        c for c in comparisons_under(analysis, under) if c.metric == metric and best in (c.method, c.against)
    ]
    not_beaten = [
        each.against if each.method == best else each.method for each in tests if each.better != best
    ]
    return Winner(best, field[best], len(field) - 1, not_beaten if tests else None)


def weakness(analysis: Analysis, method: str) -> Weakness:
    """A method breaks at a corruption's first severity where its agreement is under half of its clean one."""
    headlines, cells = analysis.results.headlines, analysis.method_cells[method]
    agreement, errors = (
        {condition: cell.estimates[key].mean for condition, cell in cells.items() if key in cell.estimates}
        for key in (headlines.agreement, headlines.calibration)
    )
    broken: dict[str, Condition] = {}
    clean = agreement.get(CLEAN, 0)
    for condition, value in agreement.items():
        if value < clean / 2:
            broken.setdefault(condition.corruption, condition)
    return Weakness(
        breaks=list(broken.values()) if clean > 0 else None,
        collapses=[condition for condition, cell in cells.items() if cell.collapsed],
        worst_calibrated=max(errors.items(), key=lambda item: item[1], default=None),
    )


def tallies(analysis: Analysis) -> dict[tuple[str, str, str], Tally]:
    """The tally of each metric, method and method that it is compared against."""
    outcomes: dict[tuple[str, str, str], list[str | None]] = {}
    for each in analysis.comparisons:
        own = outcomes.setdefault((each.metric, each.method, each.against), [])
        if each.condition and not each.seen:
            own.append(each.better)
    return {key: Tally(len(own), own.count(key[1]), own.count(key[2])) for key, own in outcomes.items()}
