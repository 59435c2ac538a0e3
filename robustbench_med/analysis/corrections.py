"""Corrections of p-values for the number of tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from robustbench_med.metrics.sample import Floats

_DRAWS = 4000
_CHUNK = 1000  # tests at a time


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the given order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


@dataclass(frozen=True)
class MaxT:
    """Westfall and Young's single-step correction, with weights. Tests that move together count as fewer.

    The resamples give the tests' correlations, and normal draws with those the chance of an extreme.
    """

    least: Floats  # in each draw with no true effect, the least of the p-values, each over its weight; sorted

    @classmethod
    def of(cls, resamples: Sequence[Floats], weights: Sequence[float]) -> "MaxT":
        """Of one-sided tests, each with its effect in every resample. The weights sum to 1."""
        least = np.full(_DRAWS, np.inf)
        for weight in set(weights):
            alike = [each for each, own in zip(resamples, weights, strict=True) if own == weight]
            for start in range(0, len(alike), _CHUNK):
                largest = _normal_draws(np.stack(alike[start : start + _CHUNK])).max(axis=0)
                least = np.minimum(least, ndtr(-largest) / weight)
        return cls(np.sort(least))

    def adjusted(self, p: float, weight: float) -> float:
        """A test's corrected p-value. Where the draws are too few to tell, it is Bonferroni's."""
        share = (self.least.searchsorted(p / weight, "right") + 1) / (_DRAWS + 1)
        return float(min(1.0, p / weight, max(p, share)))

    def level(self, alpha: float, weight: float) -> float:
        """The p-value below which a test is significant."""
        return float(np.clip(np.quantile(self.least, alpha) * weight, alpha * weight, alpha))


def _normal_draws(resamples: Floats) -> NDArray[np.float32]:
    """Tests×draws standard normal values that are correlated as the tests×resamples values are."""
    centred = np.nan_to_num(resamples - np.nanmean(resamples, axis=1, keepdims=True))
    lengths = np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)
    return np.asarray((centred / lengths).astype(np.float32) @ _multipliers(resamples.shape[1]))


@cache
def _multipliers(resamples: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((resamples, _DRAWS), np.float32)
