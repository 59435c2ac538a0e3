"""How a segmenter's probabilities become its predicted mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from robustbench_med.core.classes import class_indices


@dataclass(frozen=True)
class MaskRule:
    """Chooses each pixel's class. By default that is the most probable one.

    Attributes:
        threshold: a pixel is foreground where the foreground classes together have this probability or more,
            and it then has the most probable of them.
        nesting: the classes of overlapping channels, from the outermost to the innermost. A pixel has the
            innermost class whose own sigmoid reaches the threshold, which is then 0.5 by default.

    Example:
        >>> import numpy as np
        >>> probabilities = np.array([[[0.8, 0.7, 0.4]], [[0.2, 0.3, 0.6]]])
        >>> MaskRule()(probabilities, ["background", "lesion"]).tolist()
        [[0, 0, 1]]
        >>> MaskRule(threshold=0.3)(probabilities, ["background", "lesion"]).tolist()
        [[0, 1, 1]]
    """

    threshold: float | None = None
    nesting: tuple[str, ...] = ()

    def __call__(self, probabilities: Any, classes: Sequence[str]) -> Any:
        """The class index of each pixel, from its probabilities of `classes`, whose first is the background.

        Args:
            probabilities: C×H×W, or C×N×H×W. It is a NumPy array, or a tensor on any device, and so is the
                result: only what both libraries share is used.
        """
        if self.nesting:
            return self._innermost(probabilities, class_indices(self.nesting, classes))
        if self.threshold is None:
            return probabilities.argmax(0)
        foreground = probabilities[1:]
        return (foreground.sum(0) >= self.threshold) * (1 + foreground.argmax(0))

    def _innermost(self, probabilities: Any, outermost_first: Sequence[int]) -> Any:
        """A channel's sigmoid is its class's share of what the inner ones leave; see `OverlappingOutputs`."""
        mask, left_by_inner = 0, probabilities[0]
        for index in outermost_first:
            left_by_inner = left_by_inner + probabilities[index]
            is_on = probabilities[index] >= (self.threshold or 0.5) * left_by_inner
            mask = is_on * index + ~is_on * mask
        return mask
