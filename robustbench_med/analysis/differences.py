"""The paired test of a difference between two methods, counting both test-set and seed variation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from robustbench_med.analysis.results import Figures
from robustbench_med.metrics.intervals import NEGLIGIBLE, Interval, Resampled

ALPHA = 0.05
BySeed = Mapping[int | None, Figures]  # a method's figures of the same conditions


@dataclass(frozen=True)
class Uncertainty:
    """A standard error, and the degrees of freedom of its Student's t."""

    error: float
    freedom: float

    @classmethod
    def of_sum(cls, parts: Sequence[tuple[float, int]]) -> "Uncertainty":
        """Combine independent (variance, degrees of freedom) parts, by Satterthwaite's rule."""
        total = sum(variance for variance, _ in parts)
        spread = sum(variance**2 / degrees for variance, degrees in parts)
        return cls(total**0.5, total**2 / spread if spread else 1.0)

    def margin(self, alpha: float = ALPHA) -> float:
        """Half the width of the two-sided interval."""
        return float(stdtrit(self.freedom, 1 - alpha / 2) * self.error)


def sampling_variance(resampled: Resampled) -> tuple[float, int]:
    """The variance of a value over test sets, and its degrees of freedom."""
    groups = resampled.groups
    return float(np.nanvar(resampled.values[1:])) * groups / (groups - 1), groups - 1


def seed_variance(values: Sequence[float]) -> list[tuple[float, int]]:
    """The variance of the mean of these seeds, and its degrees of freedom; nothing for one seed."""
    return [(float(np.var(values, ddof=1)) / len(values), len(values) - 1)] if len(values) > 1 else []


@dataclass(frozen=True)
class Difference:
    """The first method's mean less the second's."""

    first: float
    second: float
    uncertainty: Uncertainty | None  # None where there are too few groups, or too many undefined resamples
    groups: int
    counts_seeds: bool  # False if a side has one seed, whose variation is unknown

    @property
    def value(self) -> float:
        return self.first - self.second

    @property
    def interval(self) -> Interval | None:
        """The 95% interval. A difference that is the same in every resample gives no width to show."""
        if self.uncertainty is None or self.uncertainty.error < NEGLIGIBLE < abs(self.value):
            return None
        return self.value - self.uncertainty.margin(), self.value + self.uncertainty.margin()

    def p_above(self, sign: int) -> float:
        """The one-sided p-value against "sign × the true difference is at most 0".

        It is never below the chance that every group leans one way, which a small test set cannot beat.
        """
        if self.uncertainty is None or abs(self.value) < NEGLIGIBLE:
            return 1.0
        t = sign * self.value / max(self.uncertainty.error, 1e-300)
        return max(float(stdtr(self.uncertainty.freedom, -t)), 0.5**self.groups)

    @property
    def p(self) -> float:
        """The two-sided p-value."""
        return min(1.0, 2 * min(self.p_above(1), self.p_above(-1)))


def difference(
    first: BySeed, second: BySeed, metric: str, *, against_baseline: bool = False
) -> Difference | None:
    """The difference in a metric; None where it is undefined. Seeds are paired if both have the same ones.

    `against_baseline` tests whether the first is like the second, so only the second's seeds say how much
    seeds vary. Otherwise damage that differs from seed to seed would pass for noise.
    """
    sides = [
        [side[seed].resamples[metric] for seed in sorted(side, key=lambda s: s or 0)]
        for side in (first, second)
    ]
    ours, theirs = (np.array([each.values[0] for each in side]) for side in sides)
    if np.isnan([*ours, *theirs]).any():
        return None
    resampled, uncertainty = Resampled.mean(sides[0]).minus(Resampled.mean(sides[1])), None
    if resampled.is_reliable:
        if against_baseline:
            by_seed = [theirs * (1 + len(theirs) / len(ours)) ** 0.5]
        else:
            by_seed = [ours - theirs] if set(first) == set(second) else [ours, theirs]
        of_seeds = [part for values in by_seed for part in seed_variance(values.tolist())]
        uncertainty = Uncertainty.of_sum([sampling_variance(resampled), *of_seeds])
    counts_seeds = min(len(ours), len(theirs)) > 1
    return Difference(float(ours.mean()), float(theirs.mean()), uncertainty, resampled.groups, counts_seeds)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the given order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]
