"""The paired test of a difference between two methods, which counts both test-set and seed variation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from robustbench_med.core.arrays import Floats
from robustbench_med.stats.intervals import NEGLIGIBLE, UNSEEN_CASES, Interval, Resampled, widest_difference
from robustbench_med.stats.paired_shares import largest_rise

ALPHA = 0.05  # the significance level of every test
_UNSEEN_ERRORS = 2  # how many errors beyond those of the test set a confidence bound allows for
_MOST_CASES = 0.5  # as a difference, in a metric that counts cases


class Variance(NamedTuple):
    """An estimated variance, and the degrees of freedom of that estimate."""

    value: float
    freedom: float


def sampling_variance(resampled: Resampled) -> Variance:
    """The variance of a figure over new data: over test sets or, for pooled folds, over whole datasets.

    The K folds' models share most of their training images, so their errors are correlated. Nadeau and Bengio
    (2003) allow for that by a factor on the variance of the folds' mean: 1 + K·n_test/n_train, which is
    1 + K/(K − 1). Here that variance is the bootstrap's, or the folds' own if that is larger. Only what the
    folds add rests on their K − 1 degrees of freedom.
    """
    of_test_set = bootstrap_variance(resampled)
    if resampled.by_fold is None:
        return of_test_set
    values = resampled.by_fold.values
    known = values[~np.isnan(values)]
    parts = [of_test_set]
    for of_folds in seed_variance(known.tolist()):
        parts.append(Variance(max(0.0, of_folds.value - of_test_set.value), of_folds.freedom))
    total = Uncertainty.of_sum(parts)
    return Variance(total.error**2 * (1 + len(values) / (len(values) - 1)), total.freedom)


def bootstrap_variance(resampled: Resampled) -> Variance:
    """The variance of a figure over test sets, from its bootstrap resamples of lesions or patients."""
    groups = resampled.groups
    is_zero_throughout = not (np.abs(resampled.values) > NEGLIGIBLE).any()
    of_rare_classes = 0 if is_zero_throughout else resampled.hidden_variance
    return Variance(resampled.variance * groups / (groups - 1) + of_rare_classes, groups - 1)


def seed_variance(values: Sequence[float]) -> list[Variance]:
    """The variance of the mean of the seeds' values, as a list that is empty for a single seed.

    Example:
        >>> seed_variance([1.0, 3.0])
        [Variance(value=1.0, freedom=1)]
    """
    if len(values) < 2:
        return []
    return [Variance(float(np.var(values, ddof=1)) / len(values), len(values) - 1)]


@dataclass(frozen=True)
class Uncertainty:
    """A standard error, and the degrees of freedom of its Student's t.

    Example:
        >>> round(Uncertainty(error=0.01, freedom=1000).margin(), 4)
        0.0196
    """

    error: float
    freedom: float

    @classmethod
    def of_sum(cls, parts: Sequence[Variance]) -> "Uncertainty":
        """The uncertainty of a sum of independent parts, with Satterthwaite's degrees of freedom.

        A few seeds often show less variance than they have, and Satterthwaite's rule would then trust them
        the more. So each part is weighed by the upper 80% confidence limit of its variance.
        """
        variances, freedoms = np.array(parts).T
        upper_limits = variances * freedoms / chdtri(freedoms, 0.8)
        spread = np.sum(upper_limits**2 / freedoms)
        freedom = float(upper_limits.sum() ** 2 / spread) if spread else 1.0
        return cls(float(variances.sum() ** 0.5), freedom)

    def p_of(self, excess: float) -> float:
        """The one-sided p-value of an observed `excess` over 0."""
        return float(stdtr(self.freedom, -excess / max(self.error, 1e-300)))

    def margin(self, alpha: float = ALPHA) -> float:
        """Half the width of the two-sided confidence interval."""
        return float(stdtrit(self.freedom, 1 - alpha / 2) * self.error)


@dataclass(frozen=True)
class Difference:
    """The first method's mean over its seeds less the second's, in one metric on the same images."""

    sides: tuple[Resampled, Resampled]  # each method's mean over its seeds
    seeds: tuple[list[float], list[float]]  # each method's value for each of its seeds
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
        """The difference on the test set and in each of its resamples."""
        return self.sides[0].minus(self.sides[1])

    @property
    def counts_seeds(self) -> bool:
        """False if a method has only one seed, so that its variation over seeds is unknown."""
        return min(map(len, self.seeds)) > 1

    @cached_property
    def interval(self) -> Interval | None:
        """The 95% confidence interval of the difference; None where the data cannot give one.

        It is Student's interval, widened to `largest` on each side of zero that it reaches. Errors that the
        test set did not meet can hide a difference, but cannot fake one. So the interval excludes zero just
        where `p` is significant. If most of the cases changed, it is those that did not that a test set can
        lack, so then the side towards zero is widened too.
        """
        largest_fall, largest_gain = self.largest(-1), self.largest(1)
        if self.uncertainty is None or largest_fall is None or largest_gain is None:
            return None
        margin = self.uncertainty.margin()
        low, high = self.value - margin, self.value + margin
        if high - low < NEGLIGIBLE:  # every group changed alike, so the resamples show nothing
            low, high = -largest_fall, largest_gain
        most_changed = bool(self.sides[0].worst_case) and abs(self.value) > _MOST_CASES
        if low <= NEGLIGIBLE or (most_changed and largest_fall < -NEGLIGIBLE):
            low = min(low, -largest_fall)
        if high >= -NEGLIGIBLE or (most_changed and largest_gain < -NEGLIGIBLE):
            high = max(high, largest_gain)
        widest = widest_difference(self.sides[0].range)
        return max(low, -widest), min(high, widest)

    def largest(self, sign: int) -> float | None:
        """The 97.5% upper bound of `sign` × the true difference, as a test of non-inferiority needs it.

        It always leaves room for cases that the test set happened to lack, even if the two methods agree on
        every image that it has. It is None where there is no interval.
        """
        if self.uncertainty is None or not self.sides[0].has_interval:
            return None
        first, changes = self.sides[0], self.changes_by_group
        if changes is not None:  # a share, which has an exact bound
            of_test_set = Uncertainty.of_sum([bootstrap_variance(self.resampled)])
            added_by_seeds = self.uncertainty.margin() - of_test_set.margin()  # and by folds
            bound = largest_rise(sign * changes, abs(first.worst_case)) + max(0.0, added_by_seeds)
        elif self.uncertainty.error < NEGLIGIBLE < abs(self.value):
            return None
        else:
            bound = sign * self.value + self.room(sign)
        return min(bound, widest_difference(first.range))

    @property
    def changes_by_group(self) -> Floats | None:
        """If the metric is a share, each lesion's or patient's part of the difference."""
        first, second = self.sides
        if first.by_group is None or second.by_group is None:
            return None
        return first.by_group - second.by_group

    def room(self, sign: int, growth: float = 1.0) -> float:
        """How far `largest` lies beyond the difference, for a metric that is no share.

        Args:
            growth: gives the room that a test set of so many times the groups would leave.
        """
        assert self.uncertainty is not None
        first, second = self.sides
        margin = self.uncertainty.margin() / growth**0.5
        one_error = max(side.step() for side in self.sides)
        rarest_case = 1 / len(first.class_groups) / min(first.class_groups) if first.class_groups else 0
        unseen = UNSEEN_CASES * max(one_error, rarest_case, abs(first.worst_case)) / growth
        room = max(margin + _UNSEEN_ERRORS * one_error / growth, float(np.hypot(margin, unseen)))
        subtracted = second if sign > 0 else first  # if its estimate is too high, the bound is too low
        return float(room + subtracted.rule.largest_bias(subtracted) / growth**0.5)

    def p_above(self, sign: int) -> float:
        """The one-sided p-value against "`sign` × the true difference is at most 0".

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
        return replace(self, uncertainty=self._uncertainty_of_test_set())

    def _uncertainty_of_test_set(self) -> Uncertainty:
        return Uncertainty.of_sum([sampling_variance(self.resampled)])


def paired_difference(
    first: Sequence[Resampled], second: Sequence[Resampled], *, seeds_are_paired: bool
) -> Difference | None:
    """The difference between two methods that were evaluated on the same images.

    Args:
        first: one method's metric with its resamples, for each of its seeds.
        second: the same for the other method.
        seeds_are_paired: whether the n-th seeds of the two share part of their training, such as an encoder.

    Returns:
        None if the metric is undefined for any seed.
    """
    first_values = [float(seed.values[0]) for seed in first]
    second_values = [float(seed.values[0]) for seed in second]
    if np.isnan([*first_values, *second_values]).any():
        return None
    first_mean, second_mean = Resampled.mean(first), Resampled.mean(second)
    resampled, uncertainty = first_mean.minus(second_mean), None
    if resampled.is_testable:
        if seeds_are_paired:
            of_seeds = seed_variance(np.subtract(first_values, second_values).tolist())
        else:
            of_seeds = seed_variance(first_values) + seed_variance(second_values)
        uncertainty = Uncertainty.of_sum([sampling_variance(resampled), *of_seeds])
    return Difference((first_mean, second_mean), (first_values, second_values), uncertainty)


def interval_over_seeds(seeds: Sequence[Resampled]) -> Interval | None:
    """The 95% confidence interval of one method's mean over its seeds, within the metric's range.

    It is the interval over test sets, widened by as much as the seeds add to Student's margin.
    """
    mean = Resampled.mean(seeds)
    interval = mean.interval()
    if interval is None:
        return None
    of_test_set, of_seeds = bootstrap_variance(mean), seed_variance([seed.values[0] for seed in seeds])
    margin_without_seeds = Uncertainty.of_sum([of_test_set]).margin()
    added_by_seeds = max(0.0, Uncertainty.of_sum([of_test_set, *of_seeds]).margin() - margin_without_seeds)
    low, high = interval[0] - added_by_seeds, interval[1] + added_by_seeds
    lowest, highest = mean.range
    return low if lowest is None else max(float(lowest), low), high if highest is None else min(
        float(highest), high
    )
