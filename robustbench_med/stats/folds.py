"""A figure's value in each fold of a cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustbench_med.core.arrays import Floats


@dataclass(frozen=True)
class FoldValues:
    """One figure, on each fold's own test cases.

    Attributes:
        values: one for each of the K folds. NaN is undefined, or unknown.
        layout: a digest of which cases are in which fold. Only values of one layout pair.
    """

    values: Floats
    layout: str

    @staticmethod
    def weighted_sum(parts: Sequence["FoldValues | None"], weights: Sequence[float]) -> "FoldValues | None":
        """A sum of figures, fold by fold, such as a mean or a difference.

        It is None if no part has folds. Where their folds do not pair, its values are unknown.

        Example:
            >>> first, second = FoldValues(np.array([3.0, 5.0]), "a"), FoldValues(np.array([1.0, 1.0]), "a")
            >>> FoldValues.weighted_sum([first, second], [1, -1]).values.tolist()
            [2.0, 4.0]
        """
        known = [part for part in parts if part is not None]
        if not known:
            return None
        if len(known) < len(parts) or len({part.layout for part in known}) > 1:
            return FoldValues(np.full(min(len(part.values) for part in known), np.nan), "")
        return FoldValues(np.dot(weights, [part.values for part in known]), known[0].layout)

    @staticmethod
    def mean(parts: Sequence["FoldValues | None"]) -> "FoldValues | None":
        """The mean of figures, fold by fold: over seeds or conditions."""
        return FoldValues.weighted_sum(parts, [1 / len(parts)] * len(parts))
