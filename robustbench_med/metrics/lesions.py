"""Counts the lesions of a true mask that a predicted mask finds, and those that it makes up."""

from typing import NamedTuple

import numpy as np

from robustbench_med.core.arrays import Flags

LEAST_IOU = 0.1  # with a predicted lesion, for a true one to count as found
_SIDES_AND_CORNERS = np.ones((3, 3), bool)  # pixels that touch in either way are of one lesion


class LesionCounts(NamedTuple):
    """The lesions of one class in one image."""

    true_lesions: int
    found_lesions: int
    false_lesions: int


def count_lesions(predicted: Flags, reference: Flags) -> LesionCounts:
    """Match the connected components of two masks.

    A true lesion is found if one predicted lesion overlaps it with an IoU of `LEAST_IOU` or more. A predicted
    lesion is false if it shares no pixel with any true one.

    Args:
        predicted: H×W.
        reference: H×W.

    Example:
        >>> reference = np.array([[1, 1, 0, 1, 0, 0]], bool)
        >>> predicted = np.array([[0, 1, 0, 0, 0, 1]], bool)
        >>> count_lesions(predicted, reference)
        LesionCounts(true_lesions=2, found_lesions=1, false_lesions=1)
    """
    from scipy.ndimage import label  # here, because it is slow to load

    in_either = predicted | reference
    rows, columns = np.flatnonzero(in_either.any(axis=1)), np.flatnonzero(in_either.any(axis=0))
    if not len(rows):
        return LesionCounts(0, 0, 0)
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]  # often a small part of the image
    predicted, reference = predicted[box], reference[box]

    # Each pixel gets the number of its lesion, from 1.
    true_map, n_true = label(reference, _SIDES_AND_CORNERS)
    predicted_map, n_predicted = label(predicted, _SIDES_AND_CORNERS)
    true_areas, predicted_areas = np.bincount(true_map[reference]), np.bincount(predicted_map[predicted])

    # Each pair of a true and a predicted lesion that overlap is written as one number, to count its pixels.
    in_both = predicted & reference
    pair_of_pixel = true_map[in_both].astype(np.int64) * (n_predicted + 1) + predicted_map[in_both]
    pairs, intersections = np.unique(pair_of_pixel, return_counts=True)
    true_of_pair, predicted_of_pair = np.divmod(pairs, n_predicted + 1)
    ious = intersections / (true_areas[true_of_pair] + predicted_areas[predicted_of_pair] - intersections)
    return LesionCounts(
        true_lesions=int(n_true),
        found_lesions=len(set(true_of_pair[ious >= LEAST_IOU])),
        false_lesions=int(n_predicted) - len(set(predicted_of_pair)),
    )
