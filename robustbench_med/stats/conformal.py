"""The order statistics behind conformal sets and deferral.

A share is taken as the decimal that the user wrote. In floating point 100 × 0.55 is a little over 55, and
rounding that up would pick the wrong case.
"""

import math
from fractions import Fraction

import numpy as np
from scipy.special import betaincinv

from robustbench_med.core.arrays import Floats
from robustbench_med.stats.intervals import TAIL, Interval

_LARGEST_DENOMINATOR = 10**9


def _exactly(share: float) -> Fraction:
    return Fraction(share).limit_denominator(_LARGEST_DENOMINATOR)


def conformal_rank(n_cases: int, coverage: float) -> int:
    """⌈(n + 1) × coverage⌉: which of the n validation scores, counted from the smallest, is the cut.

    Example:
        >>> conformal_rank(99, 0.55), conformal_rank(100, 0.9)
        (55, 91)
    """
    return max(1, math.ceil((n_cases + 1) * _exactly(coverage)))


def fewest_to_cover(coverage: float) -> int:
    """The least number of validation cases that has a score of the `conformal_rank`.

    Example:
        >>> fewest_to_cover(0.9), fewest_to_cover(0.95), fewest_to_cover(0.99)
        (9, 19, 99)
    """
    return max(1, math.ceil(_exactly(coverage) / (1 - _exactly(coverage))))


def conformal_cut(scores: Floats, coverage: float) -> float:
    """The score that a new, exchangeable case stays within with a chance of at least `coverage`.

    Args:
        scores: of the validation cases, of which there must be `fewest_to_cover`.
        coverage: between 0 and 1.
    """
    return float(np.sort(scores)[conformal_rank(len(scores), coverage) - 1])


def coverage_by_luck(n_cases: int, coverage: float) -> Interval:
    """Where the true coverage of a cut lies, for 95% of the validation sets of so many independent cases.

    The guarantee is of the mean over validation sets. One cut's coverage has a beta distribution.

    Example:
        >>> np.round(coverage_by_luck(100, 0.9), 2).tolist()
        [0.84, 0.95]
    """
    rank = conformal_rank(n_cases, coverage)
    low, high = betaincinv(rank, n_cases + 1 - rank, [TAIL, 1 - TAIL])
    return float(low), float(high)


def fewest_to_defer(share: float) -> int:
    """The least number of validation cases of which this share is a whole case."""
    return math.ceil(1 / _exactly(share))


def deferral_cut(confidences: Floats, share: float) -> float:
    """The highest of the confidences that has at most this share of them below it.

    Example:
        Ties stay together, so here less than the half lies below the cut.

        >>> deferral_cut(np.array([0.6, 0.8, 0.8, 0.9]), share=0.5)
        0.8
    """
    return float(np.sort(confidences)[math.floor(len(confidences) * _exactly(share))])
