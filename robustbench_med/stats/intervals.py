"""The rules that turn a metric's bootstrap resamples into a 95% interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

from robustbench_med.core.arrays import Floats

Interval = tuple[float, float]
Range = tuple[float | None, float | None]  # None is unbounded

FEWEST_GROUPS = 10  # below this a bootstrap says nothing
TAIL = 0.025
NEGLIGIBLE = 1e-12  # a difference that is only rounding
UNSEEN_CASES = -float(np.log(TAIL))  # 3.7: how many cases of a kind a test set may be due, and yet have none


@dataclass(frozen=True)
class Resampled:
    """A metric on a test set and on its resamples. Those of the same images can be averaged."""

    rows: Floats  # the metric, then any rows that its rule needs; column 0 is the test set itself
    groups: int  # the number of lesions or patients that it rests on
    rule: "IntervalRule"
    range: Range = (0, 1)
    class_groups: tuple[int, ...] = ()  # of a mean over classes: the number of groups of each
    class_values: tuple[float, ...] = ()  # and the value of each of those classes
    by_group: Floats | None = None  # of a share: each group's part of it, for the groups that count in it
    worst_case: float = 0.0  # how the value would change if one more lesion or patient were wholly missed

    @property
    def values(self) -> Floats:
        """The value, then each resample's. NaN is undefined."""
        return np.asarray(self.rows[0])

    @cached_property
    def variance(self) -> float:
        """The variance of the value over the resamples."""
        resamples = self.values[1:]
        return float(resamples[~np.isnan(resamples)].var())

    @cached_property
    def is_testable(self) -> bool:
        """Whether the resamples say how the value varies, as any interval or test needs."""
        undefined = np.isnan(self.values)
        return self.groups >= FEWEST_GROUPS and not undefined[0] and undefined[1:].mean() <= TAIL

    @property
    def has_interval(self) -> bool:
        """Whether an interval would cover. Resamples cannot show the errors that a rare class never met."""
        return self.is_testable and all(each >= FEWEST_GROUPS for each in self.class_groups)

    @property
    def hidden_variance(self) -> float:
        """The most variance that rare classes can add to a difference, which resamples do not show."""
        rare = [groups for groups in self.class_groups if groups < FEWEST_GROUPS]
        return sum(1 / groups / len(self.class_groups) ** 2 for groups in rare)

    def interval(self) -> Interval | None:
        """The 95% interval over test sets; None where the data cannot give one."""
        bounds = self.rule.bounds(self) if self.has_interval else None
        return self._allowing_for_misses(bounds) if bounds and self.rule is not SHARE else bounds

    def _allowing_for_misses(self, bounds: Interval) -> Interval:
        """Widen the worse end for outright misses, of which a small test set often has none to resample."""
        value, (low, high), (lowest, highest) = float(self.values[0]), bounds, self.range
        unseen = UNSEEN_CASES * self.worst_case
        if unseen < 0:
            low = max(value - float(np.hypot(value - low, unseen)), -np.inf if lowest is None else lowest)
        elif unseen > 0:
            high = min(value + float(np.hypot(high - value, unseen)), np.inf if highest is None else highest)
        return low, high

    def cautious_bounds(self) -> Interval | None:
        """Wide bounds for a value that has no interval, which still show a clear failure for what it is.

        Each lesion or patient is taken to be all right or all wrong, which is the most that it can vary. A
        mean over classes joins its classes' bounds by MOVER, so a rare class blurs only its own part.
        """
        value, (lowest, highest) = float(self.values[0]), self.range
        groups = min(self.class_groups, default=self.groups)
        if np.isnan(value) or not groups:
            return None
        if self.class_values:
            of_classes = np.array(self.class_values)
            bounds = [
                _bounds_of_a_count(class_value, self.range, step=1 / class_groups)
                for class_value, class_groups in zip(of_classes, self.class_groups, strict=True)
            ]
            down, up = np.linalg.norm(np.array(bounds).T - of_classes, axis=1) / len(of_classes)
            return value - float(down), value + float(up)
        if lowest is None:
            return _symmetric_bounds(self) if groups > 1 else None
        extent = (value if highest is None else highest) - lowest
        return _bounds_of_a_count(value, self.range, step=extent / groups) if extent > 0 else None

    def step(self) -> float:
        """How far one more error moves the value: 1/n for a share of n independent images.

        For any other metric it is the size of the equal errors that would give its value and variance.
        """
        value, (lowest, highest) = float(self.values[0]), self.range
        if self.variance <= NEGLIGIBLE**2:
            return 1 / min(self.class_groups, default=self.groups)
        if lowest is None:
            return float(np.sqrt(self.variance / min(self.class_groups, default=self.groups)))
        room = (value - lowest) * (1 if highest is None else (highest - value) / (highest - lowest))
        return self.variance / room if room > NEGLIGIBLE else 1 / self.groups

    def minus(self, other: "Resampled") -> "Resampled":
        """The paired difference from the same metric of other predictions for the same images."""
        return replace(self, rows=self.rows[:1] - other.rows[:1])

    def distance_from(self, ideal: float) -> "Resampled":
        """How far the metric is from its ideal, on the side that the test set is on."""
        return replace(
            self,
            rows=np.copysign(1, self.values[0] - ideal) * (self.rows[:1] - ideal),
            range=(None, None),
            rule=SYMMETRIC,
            class_values=(),
        )

    def signed(self) -> "Resampled":
        """The gap that the metric is the size of, with its sign. It has no bias."""
        assert self.rule.signed_row is not None
        return Resampled(self.rows[self.rule.signed_row][None], self.groups, UNEQUAL_ERRORS, (-1, 1))

    @staticmethod
    def mean(parts: Sequence["Resampled"]) -> "Resampled":
        """The mean, resample by resample, of one metric for the same images."""
        if len(parts) == 1:
            return parts[0]
        of_groups = [part.by_group for part in parts if part.by_group is not None]
        of_classes = [part.class_values for part in parts]
        return replace(
            parts[0],
            rows=np.mean([part.rows for part in parts], axis=0),
            class_values=tuple(np.mean(of_classes, axis=0).tolist()),
            by_group=np.mean(of_groups, axis=0) if of_groups else None,
        )


@dataclass(frozen=True)
class IntervalRule:
    """How a metric gets its bounds, and any further rows that this needs, from the metric's own sums."""

    bounds: Callable[[Resampled], Interval | None]
    further_rows: Callable[..., Sequence[Floats]] = lambda *sums: ()
    largest_bias: Callable[[Resampled], float] = lambda resampled: 0.0  # how far too high the value may be
    signed_row: int | None = None  # of a metric that is the size of a gap: the further row with its sign


def _bounds_of_a_count(value: float, range: Range, step: float, unseen_errors: int = 1) -> Interval:
    """Clopper and Pearson's bounds at the effective number of images (Korn and Graubard, 1998).

    The value is taken for a count of steps from each end of its range. Where the range has no upper end, the
    limit of those bounds is Poisson's. The exact bounds allow for one error more than was seen.
    """
    lowest, highest = range
    assert lowest is not None
    below = (value - lowest) / step
    if highest is None:
        low, high = gammaincinv(below, TAIL), gammaincinv(below + unseen_errors, 1 - TAIL)
        return float(lowest + step * low), float(lowest + step * high)
    above = (highest - value) / step
    up, down = (unseen_errors, 1) if below < above else (1, unseen_errors)
    low = betaincinv(below, above + down, TAIL) if below > NEGLIGIBLE else 0.0
    high = betaincinv(below + up, above, 1 - TAIL) if above > NEGLIGIBLE else 1.0
    return float(lowest + (highest - lowest) * low), float(lowest + (highest - lowest) * high)


def _bounds_of_unequal_errors(resampled: Resampled, unseen_errors: int) -> Interval | None:
    """Allow for more unseen errors, since those that a test set misses tend to be the large ones."""
    if resampled.variance <= NEGLIGIBLE**2:
        return None
    groups = resampled.groups
    student = (stdtrit(groups - 1, TAIL) / ndtri(TAIL)) ** 2 * groups / (groups - 1)
    return _bounds_of_a_count(
        float(resampled.values[0]), resampled.range, resampled.step() * student, unseen_errors
    )


def _symmetric_bounds(resampled: Resampled) -> Interval | None:
    """Student's bounds, with the degrees of freedom of the rarest class that the metric rests on."""
    if resampled.variance <= NEGLIGIBLE**2:
        return None
    groups, value = min(resampled.class_groups, default=resampled.groups), float(resampled.values[0])
    margin = float(stdtrit(groups - 1, 1 - TAIL) * np.sqrt(resampled.variance * groups / (groups - 1)))
    return value - margin, value + margin


def bounds_of_difference(
    first: tuple[float, Interval], second: tuple[float, Interval], *, looks: int = 1
) -> Interval:
    """The bounds of one value less an independent other, from their own: MOVER (Zou and Donner, 2008).

    With several `looks`, the margins grow by Bonferroni's rule, so that all of them cover together.
    """
    (one, (one_low, one_high)), (other, (other_low, other_high)) = first, second
    wider = ndtri(TAIL / looks) / ndtri(TAIL)
    down, up = np.hypot(one - one_low, other_high - other), np.hypot(one_high - one, other - other_low)
    return float(one - other - wider * down), float(one - other + wider * up)


def widest_difference(range: Range) -> float:
    """The most that two values of a range can differ by."""
    lowest, highest = range
    return np.inf if lowest is None or highest is None else highest - lowest


SYMMETRIC = IntervalRule(_symmetric_bounds)
# A share of images, whose errors all count alike. It has bounds at 0 and 1 too, where no resample differs.
# A metric with this rule is the ratio of its two sums: the images that are right, and all that count.
SHARE = IntervalRule(lambda share: _bounds_of_a_count(float(share.values[0]), share.range, share.step()))
# The numbers of unseen errors were chosen by benchmarks/simulation.py.
UNEQUAL_ERRORS = IntervalRule(lambda resampled: _bounds_of_unequal_errors(resampled, 2))
RARE_LARGE_ERRORS = IntervalRule(lambda resampled: _bounds_of_unequal_errors(resampled, 4))
