"""The paired test of a difference between two methods, counting both test-set and seed variation."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from robustbench_med.analysis.results import Figures
from robustbench_med.stats.intervals import (
    NEGLIGIBLE,
    UNSEEN_CASES,
    Interval,
    Resampled,
    widest_difference,
)
from robustbench_med.stats.paired_shares import largest_rise

ALPHA = 0.05
# A method's figures of the same conditions, one for each seed. Two methods' seeds have the same key only if
# their trainings share something.
BySeed = Mapping[Hashable, Figures]
_UNSEEN_ERRORS = 2


@dataclass(frozen=True)
class Uncertainty:
    """A standard error, and the degrees of freedom of its Student's t."""

    error: float
    freedom: float

    @classmethod
    def of_sum(cls, parts: Sequence[tuple[float, int]]) -> "Uncertainty":
        """Combine independent (variance, degrees of freedom) parts, by Satterthwaite's rule.

        A few seeds often show less variance than they have, and that rule would then trust them the more.
        So it weighs each part by the upper 80% confidence limit of its variance.
        """
        variances, degrees = np.array(parts).T
        limits = variances * degrees / chdtri(degrees, 0.8)
        spread = np.sum(limits**2 / degrees)
        return cls(float(variances.sum() ** 0.5), float(limits.sum() ** 2 / spread) if spread else 1.0)

    def p_of(self, excess: float) -> float:
        """The one-sided p-value of an excess over 0."""
        return float(stdtr(self.freedom, -excess / max(self.error, 1e-300)))

    def margin(self, alpha: float = ALPHA) -> float:
        """Half the width of the two-sided interval."""
        return float(stdtrit(self.freedom, 1 - alpha / 2) * self.error)


def sampling_variance(resampled: Resampled) -> tuple[float, int]:
    """The variance of a value over test sets, and its degrees of freedom."""
    groups = resampled.groups
    hidden = resampled.hidden_variance if (np.abs(resampled.values) > NEGLIGIBLE).any() else 0
    return resampled.variance * groups / (groups - 1) + hidden, groups - 1


def seed_variance(values: Sequence[float]) -> list[tuple[float, int]]:
    """The variance of the mean of these seeds, and its degrees of freedom; nothing for one seed."""
    return [(float(np.var(values, ddof=1)) / len(values), len(values) - 1)] if len(values) > 1 else []


@dataclass(frozen=True)
class Difference:
    """The first method's mean less the second's."""

    sides: tuple[Resampled, Resampled]  # each method's mean over its seeds
    seeds: tuple[list[float], list[float]]  # each seed's value
    uncertainty: Uncertainty | None  # None where there are too few groups, or too many undefined resamples

    @property
    def first(self) -> float:
        return float(self.sides[0].values[0])

    @property
    def second(self) -> float:
        return float(self.sides[1].values[0])

    @property
    def value(self) -> float:
        return self.first - self.second

    @cached_property
    def resampled(self) -> Resampled:
        return self.sides[0].minus(self.sides[1])

    @property
    def counts_seeds(self) -> bool:
        """False if a side has one seed, whose variation is unknown."""
        return min(map(len, self.seeds)) > 1

    @cached_property
    def interval(self) -> Interval | None:
        """Student's 95% interval, with each end that is not short of zero moved out to its `largest`.

        Errors that the test set did not meet can hide a difference, but cannot fake one. So the interval
        and `p` agree about zero.
        """
        down, up = self.largest(-1), self.largest(1)
        if self.uncertainty is None or down is None or up is None:
            return None
        low, high = self.value - self.uncertainty.margin(), self.value + self.uncertainty.margin()
        if high - low < NEGLIGIBLE:  # every group changed alike, so the resamples show nothing
            low, high = -down, up
        low, high = (
            (min(low, -down) if low <= NEGLIGIBLE else low),
            (max(high, up) if high >= -NEGLIGIBLE else high),
        )
        widest = widest_difference(self.sides[0].range)
        return max(low, -widest), min(high, widest)

    def largest(self, sign: int) -> float | None:
        """The 97.5% upper bound of `sign` × the true difference; None where there is no interval.

        It always leaves room for cases that the test set happened to lack, even if the two sides agree on
        every image that it has.
        """
        if self.uncertainty is None or not self.sides[0].has_interval:
            return None
        first, second = self.sides
        margin = self.uncertainty.margin()
        if first.by_group is not None and second.by_group is not None:
            for_seeds = margin - Uncertainty.of_sum([sampling_variance(self.resampled)]).margin()
            changes = sign * (first.by_group - second.by_group)
            bound = largest_rise(changes, abs(first.worst_case)) + max(0.0, for_seeds)
        elif self.uncertainty.error < NEGLIGIBLE < abs(self.value):
            return None
        else:
            step = max(side.step() for side in self.sides)
            rarest_case = 1 / len(first.class_groups) / min(first.class_groups) if first.class_groups else 0
            unseen = UNSEEN_CASES * max(step, rarest_case, abs(first.worst_case))
            lower_side = second if sign > 0 else first  # its estimate may be too high
            room = max(margin + _UNSEEN_ERRORS * step, float(np.hypot(margin, unseen)))
            bound = sign * self.value + room + lower_side.rule.largest_bias(lower_side)
        return min(bound, widest_difference(first.range))

    def p_above(self, sign: int) -> float:
        """The one-sided p-value against "sign × the true difference is at most 0".

        It is never below the chance that every group leans one way, which a small test set cannot beat.
        """
        if self.uncertainty is None or abs(self.value) < NEGLIGIBLE:
            return 1.0
        return max(self.uncertainty.p_of(sign * self.value), 0.5 ** self.sides[0].groups)

    @property
    def p(self) -> float:
        """The two-sided p-value."""
        return min(1.0, 2 * min(self.p_above(1), self.p_above(-1)))

    def of_these_models(self) -> "Difference":
        """The difference between these very models, in which only the test set varies."""
        if self.uncertainty is None:
            return self
        return replace(self, uncertainty=Uncertainty.of_sum([sampling_variance(self.resampled)]))


def difference(first: BySeed, second: BySeed, metric: str) -> Difference | None:
    """The difference in a metric; None where it is undefined. Seeds are paired if their keys are the same."""
    paired = first.keys() == second.keys()
    seeds = list(first.values()), [second[key] for key in (first if paired else second)]
    ours, theirs = ([float(each.resamples[metric].values[0]) for each in side] for side in seeds)
    if np.isnan([*ours, *theirs]).any():
        return None
    sides, uncertainty = _means(seeds, metric), None
    if (resampled := sides[0].minus(sides[1])).is_testable:
        samples = [np.subtract(ours, theirs).tolist()] if paired else [ours, theirs]
        of_seeds = [part for values in samples for part in seed_variance(values)]
        uncertainty = Uncertainty.of_sum([sampling_variance(resampled), *of_seeds])
    return Difference(sides, (ours, theirs), uncertainty)


def _means(seeds: tuple[list[Figures], list[Figures]], metric: str) -> tuple[Resampled, Resampled]:
    first, second = (Resampled.mean([each.resamples[metric] for each in side]) for side in seeds)
    return first, second
