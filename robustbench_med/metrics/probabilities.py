"""Makes and checks rows of probabilities, allowing for rounding, and alike in any order of classes."""

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)  # 2.2e-16: the least probability that a logarithm is taken of


def normalised(weights: Floats) -> Floats:
    """Divide each row of N×C weights by its sum.

    A row is summed in sorted order, so that the sum is rounded alike in any order of the classes.
    """
    return np.asarray(weights / np.sort(weights, axis=1).sum(axis=1, keepdims=True))


def softmax(logits: Floats) -> Floats:
    """The probabilities of N×C logits, rounded alike in any order of the classes."""
    return normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))


def improper_rows(probabilities: Floats) -> NDArray[np.intp]:
    """The indices of the rows of N×C values that are not probabilities with a sum of 1.

    Rounding to three decimals, or to half precision, is allowed for.

    Example:
        >>> improper_rows(np.array([[0.333, 0.666], [0.5, 0.4], [2.0, -1.0]])).tolist()
        [1, 2]
    """
    tolerance = max(0.005, 0.0005 * probabilities.shape[1]) + 1e-9
    out_of_range = ~((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all(axis=1)
    wrong_sum = np.abs(probabilities.clip(0, 1).sum(axis=1) - 1) > tolerance
    return np.flatnonzero(out_of_range | wrong_sum)


def floors_of_zeros(probabilities: Floats) -> tuple[float, ...]:
    """What a probability of exactly 0 stands for, in each column of N×C probabilities.

    No model is that sure. A 0 is a value that was rounded away, in a file or in float32, and so lies under
    the smallest one that was not. The floor is half of that smallest one, and at most 0.0005.

    Returns:
        A floor for each column, which is 0 for a column without a 0; or nothing, if no column has one.

    Example:
        >>> floors_of_zeros(np.array([[0.0, 1.0], [0.0002, 0.9998]]))
        (0.0001, 0.0)
    """
    has_zero = (probabilities == 0).any(axis=0)
    if not has_zero.any():
        return ()
    smallest = np.where(probabilities > 0, probabilities, 1).min(axis=0).clip(max=0.001)
    return tuple(np.where(has_zero, smallest / 2, 0).tolist())
