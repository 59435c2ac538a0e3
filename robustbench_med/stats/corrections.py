"""Corrections of p-values for the number of tests, which hold the chance of any false alarm to a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from robustbench_med.core.arrays import Floats

DRAWS = 4000  # simulations of what the tests would show if there were no true effect
_TINY = 1e-300


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given.

    Of m p-values, the smallest is multiplied by m, the next by m − 1, and so on. No adjusted value may fall
    below that of a smaller p-value, or exceed 1.

    Example:
        >>> holm([0.04, 0.01, 0.03, 0.5])
        [0.09, 0.04, 0.09, 0.5]
    """
    smallest_first = np.argsort(p_values)
    factors = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[smallest_first] = np.maximum.accumulate(np.take(p_values, smallest_first) * factors)
    return [min(1.0, float(p)) for p in adjusted]


@dataclass(frozen=True)
class MaxT:
    """Westfall and Young's single-step correction, with weights.

    A test's p-value is held against the smallest that any test gets by chance alone. Tests that move
    together, such as one metric at neighbouring severities, thus count as fewer than independent ones.

    A test's weight is its share of the false alarms that are allowed. All the weights sum to 1.

    Attributes:
        least: DRAWS values of `least_of`, sorted.
    """

    least: Floats

    @staticmethod
    def least_of(z_scores: NDArray[np.floating], weights: Floats) -> Floats:
        """For each draw with no true effect, the smallest of the tests' p-value / weight.

        Args:
            z_scores: tests×draws, of one-sided tests, as from `normal_draws`.
            weights: one for each test.
        """
        least_by_weight = []
        for weight in set(weights):
            largest_z = z_scores[weights == weight].max(axis=0).astype(np.float64)
            least_by_weight.append(ndtr(-largest_z) / weight)
        return np.asarray(np.min(least_by_weight, axis=0))

    def adjusted(self, p: float, weight: float) -> float:
        """A test's corrected p-value: how often chance alone gives any test a result as extreme."""
        as_extreme = self.least.searchsorted(p / weight, "right")
        return float(max(p, (as_extreme + 1) / (DRAWS + 1)))

    def level(self, alpha: float, weight: float) -> float:
        """The uncorrected p-value below which a test of this weight is significant at `alpha`."""
        return float(np.clip(self.least[int(alpha * DRAWS)] * weight, _TINY, alpha))


def normal_draws(resamples: Floats, draws: slice) -> NDArray[np.float32]:
    """Simulate the z-scores of tests with no true effect, correlated as the tests' resamples are.

    Args:
        resamples: tests×resamples, the tested value in each bootstrap resample. NaN counts as the mean.
        draws: which of the `DRAWS` to give. A draw is the same in every call, so tests can come in batches.

    Returns:
        Tests×draws standard normal values. A test whose resamples never vary gets zeros.
    """
    centred = np.nan_to_num(resamples - np.nanmean(resamples, axis=1, keepdims=True))
    of_unit_length = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(_TINY)
    multipliers = _normal_multipliers(resamples.shape[1])[:, draws]
    return np.asarray(of_unit_length.astype(np.float32) @ multipliers)


@cache
def _normal_multipliers(n_resamples: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((n_resamples, DRAWS), np.float32)
