"""Which method is best, and whether its lead is significant.

A method that has collapsed is never ranked: always saying the commonest class, at its rate, has an ECE of 0.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.comparisons import Comparison, scope_key
from robustbench_med.analysis.marks import Marks
from robustbench_med.analysis.means import Mean, Scope, tested_scope
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import Condition

Rank = Literal["best", "second"]


def ranking(analysis: Analysis, scope: Scope, key: str, without: str | None = None) -> list[str]:
    """The methods that have a value of a metric, the best first.

    Args:
        key: the metric's key.
        without: a method to leave out.
    """
    if key in analysis.results.unranked:
        return []
    badness = {}
    for method in analysis.methods:
        estimate = analysis.estimate(method, scope, key)
        if estimate and method != without and not analysis.has_collapsed(method, scope):
            badness[method] = analysis.results.metrics[key].badness(estimate.mean)
    return sorted(badness, key=badness.__getitem__)


@dataclass(frozen=True)
class Winner:
    """The method with the best value of a metric."""

    method: str
    estimate: Estimate
    rivals: int  # how many other methods are ranked
    not_beaten: list[str] | None  # the rivals that it is not significantly ahead of; None if not tested

    @property
    def leads(self) -> bool:
        """Whether it is significantly ahead of all its rivals."""
        return self.estimate.leads if self.not_beaten is None else not self.not_beaten


def winners(
    analysis: Analysis, scopes: Iterable[Scope], keys: Sequence[str]
) -> list[dict[str, Winner | None]]:
    """For each scope, by metric: the first of the `ranking` with its tests; None if no method is ranked."""
    tests: dict[object, list[Comparison]] = defaultdict(list)
    for comparison in analysis.comparisons:
        tests[comparison.scope_key, comparison.metric].append(comparison)
    return [
        {key: _winner(analysis, scope, key, tests[scope_key(scope), key]) for key in keys}
        for scope in map(tested_scope, scopes)
    ]


def _winner(analysis: Analysis, scope: Scope, key: str, tests: Sequence[Comparison]) -> Winner | None:
    ranked = ranking(analysis, scope, key)
    if not ranked:
        return None
    best, *rivals = ranked
    estimate = analysis.estimate(best, scope, key)
    assert estimate is not None
    is_beaten = {}
    for comparison in tests:
        rival = comparison.rival_of(best)
        if rival is not None and rival in rivals:
            is_beaten[rival] = comparison.better == best
    not_beaten = [rival for rival, beaten in is_beaten.items() if not beaten]
    is_settled = bool(not_beaten) or len(is_beaten) == len(rivals)
    return Winner(best, estimate, len(rivals), not_beaten if is_settled else None)


@dataclass(frozen=True)
class Standing:
    """A method's figure in a column of a table, with its rank and its marks."""

    estimate: Estimate
    rank: Rank | None
    marks: Marks


def standings(
    estimates: Sequence[Estimate | None],
    badness: Callable[[float], float],
    collapsed: Sequence[bool] = (),
    digits: int = 3,
) -> list[Standing | None]:
    """Rank a column of figures as they are printed, so that those that look equal are marked alike.

    If all are equal, none is best. Where only two are ranked, none is second.

    Args:
        estimates: one for each method; None where it has no figure.
        badness: of a value, a number that is the least for the best.
        collapsed: for each method, whether it has collapsed; by default none has.
        digits: how many decimals are printed.

    Example:
        >>> errors = [Estimate(mean=error) for error in (0.2, 0.1, 0.1004, 0.3)]
        >>> [standing.rank for standing in standings(errors, badness=abs)]
        ['second', 'best', 'best', None]
    """

    def printed_badness(estimate: Estimate) -> float:
        return round(badness(round(estimate.mean, digits)), digits)

    column = list(zip(estimates, collapsed or [False] * len(estimates), strict=True))
    ranked = [printed_badness(estimate) for estimate, is_collapsed in column if estimate and not is_collapsed]
    distinct = sorted(set(ranked))
    ranks: dict[float, Rank] = {}
    if len(distinct) > 1 or (distinct and any(collapsed)):
        ranks[distinct[0]] = "best"
    if len(distinct) > 1 and len(ranked) > 2:
        ranks[distinct[1]] = "second"

    def standing(estimate: Estimate, is_collapsed: bool) -> Standing:
        if is_collapsed:
            return Standing(estimate, None, Marks(collapsed=True, seen=estimate.seen))
        marks = Marks(leads=estimate.leads and len(ranked) > 1, seen=estimate.seen)
        return Standing(estimate, ranks.get(printed_badness(estimate)), marks)

    return [standing(estimate, is_collapsed) if estimate else None for estimate, is_collapsed in column]


def standings_in(analysis: Analysis, methods: Sequence[str], scope: Scope, key: str) -> list[Standing | None]:
    """The standing of each of these methods in one metric."""
    estimates = [analysis.estimate(method, scope, key) for method in methods]
    collapsed = [analysis.has_collapsed(method, scope) for method in methods]
    return standings(estimates, _badness(analysis, key), collapsed)


def standings_over_severities(
    analysis: Analysis, severities: Sequence[Condition], key: str
) -> list[Standing | None]:
    """The standing of every method in its mean over one corruption's severities."""
    scope = Mean(conditions=tuple(severities))
    estimates = [analysis.over_severities(method, severities, key) for method in analysis.methods]
    collapsed = [analysis.has_collapsed(method, scope) for method in analysis.methods]
    return standings(estimates, _badness(analysis, key), collapsed)


def _badness(analysis: Analysis, key: str) -> Callable[[float], float]:
    """What a metric's values are ranked by. It is the same for all if the metric ranks no methods."""
    return (lambda value: 0) if key in analysis.results.unranked else analysis.results.metrics[key].badness
