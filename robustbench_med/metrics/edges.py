"""How far the edge of a predicted mask lies from that of the true one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.arrays import Flags

SURFACE_TOLERANCE = 2  # pixels


class EdgeAgreement(NamedTuple):
    """Two measures of one class in one image. Both come from the same distances."""

    hd95: float
    surface_dice: float


def edge_agreement(predicted: Flags, reference: Flags) -> EdgeAgreement:
    """Compare the edges of two masks.

    Each pixel of one edge has a distance to the nearest pixel of the other edge. HD95 takes the 95th
    percentile of those distances in both directions, and is the larger. Surface Dice is the share of both
    edges' pixels whose distance is at most `SURFACE_TOLERANCE`.

    Args:
        predicted: H×W.
        reference: H×W. If just one of the two is empty, HD95 is the image's diagonal and surface Dice is 0.
            If both are empty, both measures are 0, and the image counts in neither mean.

    Example:
        >>> predicted, reference = np.zeros((2, 6, 8), bool)
        >>> predicted[1, 1] = reference[1, 4] = True
        >>> edge_agreement(predicted, reference)
        EdgeAgreement(hd95=3.0, surface_dice=0.0)
        >>> edge_agreement(np.roll(predicted, 1), reference)
        EdgeAgreement(hd95=2.0, surface_dice=1.0)
    """
    from scipy.spatial import KDTree  # here, because it is slow to load

    if not predicted.any() and not reference.any():
        return EdgeAgreement(hd95=0.0, surface_dice=0.0)
    if not predicted.any() or not reference.any():
        return EdgeAgreement(hd95=math.hypot(*reference.shape), surface_dice=0.0)
    predicted_edge, reference_edge = edge_pixels(predicted), edge_pixels(reference)
    to_reference, _ = KDTree(reference_edge).query(predicted_edge)
    to_predicted, _ = KDTree(predicted_edge).query(reference_edge)
    return EdgeAgreement(
        hd95=float(max(np.percentile(to_reference, 95), np.percentile(to_predicted, 95))),
        surface_dice=float(np.mean(np.concatenate([to_reference, to_predicted]) <= SURFACE_TOLERANCE)),
    )


def edge_pixels(mask: Flags) -> NDArray[np.intp]:
    """The row and column of each pixel that has one of its four neighbours outside the mask or the image."""
    padded = np.pad(mask, 1)
    above, below, left, right = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.argwhere(mask & ~(above & below & left & right))
