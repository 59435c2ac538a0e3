"""Corrections of p-values for the number of tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from robustbench_med.core.arrays import Floats

DRAWS = 4000  # of what tests would show with no true effect
_SMALLEST_P = 1e-300


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the given order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


@dataclass(frozen=True)
class MaxT:
    """Westfall and Young's single-step correction, with weights. Tests that move together count as fewer.

    A test's weight is its share of the false alarms. All the weights sum to 1.
    """

    least: Floats  # in each draw with no true effect, the least of the p-values, each over its weight; sorted

    @staticmethod
    def least_of(z_scores: NDArray[np.floating], weights: Floats) -> Floats:
        """Of one-sided tests with these tests×draws z-scores: each draw's least p-value over its weight."""
        by_weight = [
            ndtr(-z_scores[weights == weight].max(axis=0).astype(np.float64)) / weight
            for weight in set(weights)
        ]
        return np.asarray(np.min(by_weight, axis=0))

    def adjusted(self, p: float, weight: float) -> float:
        """A test's corrected p-value: how often chance alone gives any test a result as extreme."""
        return float(max(p, (self.least.searchsorted(p / weight, "right") + 1) / (DRAWS + 1)))

    def level(self, alpha: float, weight: float) -> float:
        """The p-value below which a test is significant."""
        return float(np.clip(self.least[int(alpha * DRAWS)] * weight, _SMALLEST_P, alpha))


def normal_draws(resamples: Floats, draws: slice) -> NDArray[np.float32]:
    """Tests×draws standard normal values that are correlated as the tests×resamples values are."""
    centred = np.nan_to_num(resamples - np.nanmean(resamples, axis=1, keepdims=True))
    lengths = np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)
    return np.asarray((centred / lengths).astype(np.float32) @ _multipliers(resamples.shape[1])[:, draws])


@cache
def _multipliers(resamples: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((resamples, DRAWS), np.float32)
