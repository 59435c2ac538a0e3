"""Tests many changes from a baseline at once for being worsenings. docs/gate.md has the reasons."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from robustbench_med.analysis.differences import ALPHA, Difference, Uncertainty, sampling_variance
from robustbench_med.core.arrays import Floats
from robustbench_med.gating.seed_noise import SeedValues
from robustbench_med.stats.corrections import DRAWS, MaxT, normal_draws
from robustbench_med.stats.intervals import NEGLIGIBLE

_POWER = 0.8
_SHARE_OF_MEANS = 0.25  # of the false alarms, as against the cells'
_VALUES_AT_A_TIME = 2**21  # tests × draws


@dataclass(frozen=True, eq=False)
class OneSided:
    """The test of whether a run's difference from its baseline has this sign."""

    found: Difference
    sign: int
    method: str
    family: str  # the tests of one family share its false alarms, however many they are
    is_mean: bool


@dataclass(frozen=True)
class Worsening:
    """A metric's test and, if the metric is the size of a gap, the tests of that gap's shift either way."""

    test: OneSided
    shifts: Sequence[OneSided] = ()


@dataclass(frozen=True)
class Evidence:
    """What the tests say of one worsening."""

    size: float  # see `SeedValues.worsening`
    p: float  # corrected over all the tests
    detectable: float  # the smallest worsening that its own test would catch 4 times in 5
    detectable_without_seeds: float  # the same if only the test set varied


@dataclass(frozen=True)
class _Outcome:
    """One test before any correction."""

    size: float
    with_seeds: Uncertainty
    without_seeds: Uncertainty
    weight: float

    @property
    def p(self) -> float:
        """It has no floor, or with few groups no check could ever fail."""
        return self.with_seeds.p_of(self.size) if self.size >= NEGLIGIBLE else 1.0


class _MethodTests:
    """All the tests of one method, which pool what its seeds say of their variance."""

    def __init__(self, tests: Sequence[OneSided], weights: Sequence[float]) -> None:
        self._tests, self._weights = tests, np.array(weights)
        variances, self._freedoms = zip(
            *(sampling_variance(test.found.resampled) for test in tests), strict=True
        )
        self._errors = np.sqrt(variances).clip(NEGLIGIBLE)
        run, baseline = (
            np.array([test.sign * np.array(test.found.seeds[side]) for test in tests]).T for side in (0, 1)
        )
        centre = baseline.mean(axis=0)
        # Where every resample has the same difference, the two sides have the same luck, and it cancels.
        cancels = self._errors <= NEGLIGIBLE
        run, baseline = (np.where(cancels, side.mean(axis=0), side) for side in (run, baseline))
        self._seeds = SeedValues((run - centre) / self._errors, (baseline - centre) / self._errors)

    def outcomes(self) -> dict[OneSided, _Outcome]:
        sizes, with_seeds = self._errors * self._seeds.worsening(), self._errors * self._seeds.error()
        return {
            test: _Outcome(
                float(sizes[index]),
                Uncertainty(float(with_seeds[index]), self._freedoms[index]),
                Uncertainty(float(self._errors[index]), self._freedoms[index]),
                float(self._weights[index]),
            )
            for index, test in enumerate(self._tests)
        }

    def least_by_chance(self) -> tuple[Floats, Floats]:
        """`MaxT.least_of` these tests for a run that is as good as its baseline, with seeds and without."""
        resamples = np.stack([test.sign * test.found.resampled.values[1:] for test in self._tests])
        with_seeds, without_seeds = np.empty((2, DRAWS))
        step = max(1, _VALUES_AT_A_TIME // len(self._tests))
        for draws in (slice(start, start + step) for start in range(0, DRAWS, step)):
            z_scores = normal_draws(resamples, draws)
            with_seeds[draws] = without_seeds[draws] = MaxT.least_of(z_scores, self._weights)
            if len(self._seeds.baseline) > 1:
                seeds = self._seeds.by_chance(draws)
                with_seeds[draws] = MaxT.least_of(
                    (z_scores + seeds.worsening()) / seeds.error(), self._weights
                )
        return with_seeds, without_seeds


def weigh(worsenings: Sequence[Worsening]) -> list[Evidence]:
    """Test the worsenings as one family.

    ECE's bias hides a part of any rise, but the signed gap shows clearly where calibration has moved. So
    where it has, ECE's own test need only be corrected for the number of such places.

    Once any test shows that a method is worse by more than the luck of seeds, its other tests take the
    seeds' variance as known. That adds no false alarm for an equal method, as in Fisher's protected test.
    """
    methods = _by_method([test for worsening in worsenings for test in (worsening.test, *worsening.shifts)])
    if not methods:
        return []
    outcomes = {test: outcome for method in methods for test, outcome in method.outcomes().items()}
    # Each method has seeds of its own, so its draws are shifted against those of the others.
    least = np.min(
        [np.roll(method.least_by_chance(), place, axis=1) for place, method in enumerate(methods)], axis=0
    )
    correction, without_seeds = map(MaxT, np.sort(least))

    def corrected(test: OneSided) -> float:
        return correction.adjusted(outcomes[test].p, outcomes[test].weight)

    shifts = [min(map(corrected, worsening.shifts), default=1) for worsening in worsenings]
    places_that_moved, p_values = sum(p < ALPHA for p in shifts), {}
    for test, shift in zip((worsening.test for worsening in worsenings), shifts, strict=True):
        outcome, p = outcomes[test], corrected(test)
        if shift < ALPHA:
            p = min(p, max(shift, outcome.p * places_that_moved))
        if (gap := _gap_between_two_seeds(test)) > NEGLIGIBLE:
            p = min(p, without_seeds.adjusted(outcome.without_seeds.p_of(gap), outcome.weight))
        p_values[test] = p

    strongest: dict[str, float] = defaultdict(lambda: 1.0)
    for test, p in p_values.items():
        strongest[test.method] = min(strongest[test.method], p)
    evidence = []
    for test, p in p_values.items():
        outcome = outcomes[test]
        p = min(p, max(strongest[test.method], without_seeds.adjusted(outcome.p, outcome.weight)))
        evidence.append(
            Evidence(
                outcome.size,
                p,
                _detectable(outcome.with_seeds, correction.level(ALPHA, outcome.weight)),
                _detectable(outcome.without_seeds, without_seeds.level(ALPHA, outcome.weight)),
            )
        )
    return evidence


def _gap_between_two_seeds(test: OneSided) -> float:
    """How much worse the run's best seed is than the worse of a baseline's two; 0 for any other baseline.

    Two seeds say next to nothing of how seeds vary, so they must not hide what every pair of them shows.
    """
    run, baseline = ([test.sign * value for value in side] for side in test.found.seeds)
    return min(run) - max(baseline) if len(baseline) == 2 else 0.0


def _by_method(tests: Sequence[OneSided]) -> list[_MethodTests]:
    """Each family has an equal share of the false alarms, which its tests divide equally."""
    sizes = Counter((test.family, test.is_mean) for test in tests)
    shares = {(family, is_mean): _SHARE_OF_MEANS if is_mean else 1.0 for family, is_mean in sizes}
    weights = {kind: share / sum(shares.values()) / sizes[kind] for kind, share in shares.items()}
    by_method = defaultdict(list)
    for test in tests:
        by_method[test.method].append(test)
    return [
        _MethodTests(own, [weights[test.family, test.is_mean] for test in own]) for own in by_method.values()
    ]


def _detectable(noise: Uncertainty, level: float) -> float:
    """The worsening whose p-value is below `level` 4 times in 5."""
    return float((ndtri(_POWER) - stdtrit(noise.freedom, level)) * noise.error)
