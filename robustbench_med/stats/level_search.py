"""Searches the levels of a fault for where some limits stop being met, with few evaluations.

`holds_to` comes from testing upward and stopping at the first failure, twice: along the ladder, and then in
round steps within the gap where that failed. It lies beyond the true point only if one of two levels passes
by luck: the first rung beyond that point, or the first step beyond it. Neither depends on the data, and each
passes at most 2.5% of the time, so the error rate is at most 5%, however the levels' results are correlated.
Bisection would give luck one more chance with every halving. It serves only `crosses_at`, which is an
estimate and no promise.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

_FEWEST_STEPS = 5  # into which the gap between two rungs is divided
_PRECISION = 0.04  # of `crosses_at`, as a share of its value
_FINEST = 0.002  # ends a search for a crossing at next to no level, as a share of the first gap
_DIGITS = 3  # significant ones, of the levels that bisection chooses


@dataclass(frozen=True)
class Ladder:
    """The levels that a search goes through.

    Attributes:
        harmless: the level that changes nothing, and so stands for clean images.
        rungs: rising levels above that. The search does not go beyond the last.
        is_continuous: whether there are levels between the rungs. A benchmark's severities have none.
    """

    harmless: float
    rungs: tuple[float, ...]
    is_continuous: bool = True


class Outcome(NamedTuple):
    """How the limits fare at one level."""

    bounds_pass: bool  # the worse confidence bound meets each limit
    margins: tuple[float, ...]  # by how much the estimate meets each: negative if broken, NaN if undefined

    @property
    def estimates_pass(self) -> bool:
        return all(margin >= 0 for margin in self.margins)


class Reach(NamedTuple):
    """The result of a search. A level is None if the clean images fail already."""

    holds_to: float | None
    crosses_at: float | None
    holds_throughout: bool  # then `holds_to` is the last rung, and means "at least"
    never_crosses: bool  # likewise for `crosses_at`


class _Untried(Exception):
    """The search cannot go on without the outcome at a level."""

    def __init__(self, level: float) -> None:
        self.level = level


def advance(ladder: Ladder, tried: Mapping[float, Outcome]) -> Reach | float:
    """The result of a search if its outcomes so far settle that, or else the level to try next.

    Args:
        ladder: the levels to search.
        tried: the outcome at each level that earlier calls have asked for.
    """

    def outcome_at(level: float) -> Outcome:
        if level not in tried:
            raise _Untried(level)
        return tried[level]

    try:
        holds_to = _holds_to(ladder, outcome_at)
        crosses_at = _crosses_at(ladder, tried)
    except _Untried as untried:
        return untried.level
    never_crosses = all(outcome.estimates_pass for outcome in tried.values())
    return Reach(holds_to, crosses_at, holds_to == ladder.rungs[-1], never_crosses)


def search(ladder: Ladder, evaluate: Callable[[float], Outcome]) -> tuple[Reach, dict[float, Outcome]]:
    """Run one search to its end. Give its result, and the outcome at each level that it tried.

    Example:
        A margin of 0.13 that falls by 0.1 with each stop, and a confidence bound that is 0.05 worse:

        >>> def evaluate(stops):
        ...     margin = 0.13 - 0.1 * stops
        ...     return Outcome(bounds_pass=margin > 0.051, margins=(margin,))
        >>> reach, tried = search(Ladder(0, (0.5, 1, 1.5, 2, 3)), evaluate)
        >>> reach.holds_to, reach.crosses_at, len(tried)
        (0.7, 1.3, 11)
    """
    tried: dict[float, Outcome] = {}
    while not isinstance(step := advance(ladder, tried), Reach):
        tried[step] = evaluate(step)
    return step, tried


def steps_between(low: float, high: float) -> list[float]:
    """Round levels strictly between two rungs, which divide their gap into five parts or more.

    Example:
        >>> steps_between(0.5, 1), steps_between(2, 3)
        ([0.6, 0.7, 0.8, 0.9], [2.2, 2.4, 2.6, 2.8])
    """
    widest = (high - low) / _FEWEST_STEPS * (1 + 1e-9)
    decade = 10.0 ** math.floor(math.log10(widest))
    step = max(factor * decade for factor in (1, 2, 5) if factor * decade <= widest)
    multiples = range(math.floor(low / step), math.ceil(high / step) + 1)
    levels = (_rounded(multiple * step, 12) for multiple in multiples)
    return [level for level in levels if low < level < high]


def _holds_to(ladder: Ladder, outcome_at: Callable[[float], Outcome]) -> float | None:
    if not outcome_at(ladder.harmless).bounds_pass:
        return None
    for passed, rung in pairwise((ladder.harmless, *ladder.rungs)):
        if outcome_at(rung).bounds_pass:
            continue
        highest_passed = passed
        for level in steps_between(passed, rung) if ladder.is_continuous else ():
            if not outcome_at(level).bounds_pass:
                break
            highest_passed = level
        return highest_passed
    return ladder.rungs[-1]


def _crosses_at(ladder: Ladder, tried: Mapping[float, Outcome]) -> float | None:
    """Climb on until an estimate breaks its limit, and then narrow down the first place where one does."""
    broken = min((level for level, outcome in tried.items() if not outcome.estimates_pass), default=None)
    if broken is None:
        for rung in ladder.rungs:
            if rung not in tried:
                raise _Untried(rung)
        return ladder.rungs[-1]
    if broken == ladder.harmless:
        return None
    if not ladder.is_continuous:
        return broken
    met = max(level for level in tried if level < broken)
    if broken - met > max(_PRECISION * met, _FINEST * (ladder.rungs[0] - ladder.harmless)):
        raise _Untried(_rounded((met + broken) / 2, _DIGITS))
    share = _share_before_crossing(tried[met], tried[broken])
    return min(max(_rounded(met + share * (broken - met), _DIGITS), met), broken)


def _share_before_crossing(met: Outcome, broken: Outcome) -> float:
    """How far between two levels the first estimate reaches its limit, if each moves in a straight line."""
    margins = zip(met.margins, broken.margins, strict=True)
    return min((before / (before - after) for before, after in margins if after < 0), default=1)


def _rounded(level: float, significant_digits: int) -> float:
    return float(f"{level:.{significant_digits}g}")
