"""Tests many changes from a baseline at once for being worsenings. docs/gate.md has the reasons."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from scipy.special import ndtri

from robustbench_med.analysis.corrections import MaxT
from robustbench_med.analysis.differences import (
    ALPHA,
    Difference,
    Uncertainty,
    sampling_variance,
    seed_variance,
)
from robustbench_med.metrics.intervals import NEGLIGIBLE

_POWER = 0.8
_SHARE_OF_MEANS = 0.25  # of the false alarms, as against the cells'


@dataclass(frozen=True)
class OneSided:
    """The test of whether a run's difference from its baseline has this sign."""

    found: Difference
    sign: int
    family: str  # the tests of one family share its false alarms, however many they are
    is_mean: bool

    @cached_property
    def ways(self) -> list[tuple[float, Uncertainty]]:
        """How much seeds could explain, and the noise around the rest, in each of two ways to tell.

        The first takes the variance of the baseline's seeds as known. It leaves out the run's, or damage that
        differs by seed would pass for noise. The second sets the run's best seed against the baseline's
        worst, so that seeds never hide what every pair of them shows.
        """
        ours, theirs = ([self.sign * value for value in side] for side in self.found.seeds)
        variance, freedom = sampling_variance(self.found.resampled)
        of_seeds = sum(part for part, _ in seed_variance(theirs)) * (1 + len(theirs) / len(ours))
        spread = fmean(ours) - min(ours) + max(theirs) - fmean(theirs)
        with_seeds, alone = (Uncertainty(each**0.5, freedom) for each in (variance + of_seeds, variance))
        return [(0.0, with_seeds), (spread, alone)]

    @cached_property
    def p(self) -> float:
        """The p-value before any correction. It has no floor, or with few groups no check could ever fail."""
        if (excess := self.sign * self.found.value) < NEGLIGIBLE:
            return 1.0
        return min(noise.p_of(excess - part) for part, noise in self.ways)


@dataclass(frozen=True)
class Worsening:
    """A metric's test and, if the metric is the size of a gap, the tests of that gap's shift either way."""

    test: OneSided
    shifts: Sequence[OneSided] = ()


@dataclass(frozen=True)
class Evidence:
    """What the tests say of one worsening."""

    p: float  # corrected over all of them
    detectable: float  # the smallest worsening that its own test would catch 4 times in 5
    detectable_without_seeds: float  # the same if only the test set varied


def weigh(worsenings: Sequence[Worsening]) -> list[Evidence]:
    """Test the worsenings as one family.

    ECE's bias hides a part of any rise, but the signed gap shows clearly where calibration has moved. So
    where it has, ECE's own test need only be corrected for the number of such places.
    """
    tests = [test for each in worsenings for test in (each.test, *each.shifts)]
    sizes = Counter((test.family, test.is_mean) for test in tests)
    shares = {key: _SHARE_OF_MEANS if key[1] else 1.0 for key in sizes}
    weights = {key: share / sum(shares.values()) / sizes[key] for key, share in shares.items()}

    def weight(test: OneSided) -> float:
        return weights[test.family, test.is_mean]

    correction = MaxT.of([t.sign * t.found.resampled.values[1:] for t in tests], list(map(weight, tests)))
    levels = {each: correction.level(ALPHA, each) for each in weights.values()}
    shifts = [
        min((correction.adjusted(t.p, weight(t)) for t in each.shifts), default=1) for each in worsenings
    ]
    moved, evidence = sum(p < ALPHA for p in shifts), []
    for test, shift in zip((each.test for each in worsenings), shifts, strict=True):
        p = correction.adjusted(test.p, weight(test))
        if shift < ALPHA:
            p = min(p, max(shift, test.p * moved))
        caught = [
            noise.margin(2 * levels[weight(test)]) + ndtri(_POWER) * noise.error for _, noise in test.ways
        ]
        with_seeds = min(part + each for (part, _), each in zip(test.ways, caught, strict=True))
        evidence.append(Evidence(p, float(with_seeds), float(min(caught))))
    return evidence
