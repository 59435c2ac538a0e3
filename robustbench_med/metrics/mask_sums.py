"""The few sums that are kept of a segmented image, in place of its pixels' probabilities.

Every segmentation metric follows from these, so a run stays small, and the model is never needed again.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.confidence import equal_width_bins
from robustbench_med.metrics.probabilities import EPSILON
from robustbench_med.metrics.sample import DEFAULT_BINS, count_groups_by_column

BACKGROUND = "background"
IGNORED = 255  # in a mask of class indices: a pixel that counts in nothing
LARGEST_NLL = -math.log(EPSILON)  # of one pixel

# What is kept of an image, for each class:
SUMS = (
    "overlap",  # the number of its pixels that are predicted as it
    "hd95",  # see `hausdorff_95`; 0 for the background
    "nll",  # Σ −ln p over its pixels
    "brier",  # Σ (p − 1 or 0)² of its probability, over all the pixels
)
# And in each bin of the confidence, of the pixels that are predicted as that class:
BY_BIN = (
    "predicted",  # their number
    "confidence",  # the sum of their probabilities
    "correct",  # the number that are right
)
WIDTH = len(SUMS) + len(BY_BIN) * DEFAULT_BINS


def pixel_sums(
    probabilities: NDArray[Any], mask: NDArray[np.uint8], background: int, decided: Indices | None = None
) -> Floats:
    """Reduce one segmented image to the sums that are kept of it.

    Args:
        probabilities: C×H×W.
        mask: H×W, each pixel's true class or `IGNORED`.
        background: the index of the class that is no lesion.
        decided: H×W, each pixel's predicted class, if that is not the most probable one.

    Returns:
        C×WIDTH: for each class its `SUMS`, and then the bins of each of `BY_BIN`.
    """
    n_classes, known = len(probabilities), mask != IGNORED
    predicted_mask = np.where(known, probabilities.argmax(axis=0) if decided is None else decided, IGNORED)

    # From here on, the P known pixels stand in a row.
    scores = probabilities.reshape(n_classes, -1).compress(known.ravel(), axis=1).astype(np.float64)  # C×P
    labels, predicted = mask[known].astype(np.int64), predicted_mask[known]
    confidence, of_label = scores[[predicted, labels], np.arange(len(labels))]
    class_and_bin = predicted * DEFAULT_BINS + equal_width_bins(confidence, DEFAULT_BINS)

    def by_true_class(weights: Floats | None) -> NDArray[Any]:
        return np.bincount(labels, weights, minlength=n_classes)

    def by_predicted_class_and_bin(weights: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(class_and_bin, weights, minlength=n_classes * DEFAULT_BINS).reshape(n_classes, -1)

    correct = by_predicted_class_and_bin(labels == predicted)
    distances = [
        0 if index == background else hausdorff_95(predicted_mask == index, mask == index)
        for index in range(n_classes)
    ]
    kept = {
        "overlap": correct.sum(axis=1),
        "hd95": np.array(distances),
        "nll": by_true_class(-np.log(of_label.clip(EPSILON, 1))),
        "brier": np.square(scores).sum(axis=1) - 2 * by_true_class(of_label) + by_true_class(None),
        "predicted": by_predicted_class_and_bin(None),
        "confidence": by_predicted_class_and_bin(confidence),
        "correct": correct,
    }
    return np.column_stack([kept[name] for name in (*SUMS, *BY_BIN)])


def hausdorff_95(predicted: Flags, reference: Flags) -> float:
    """The 95th percentile of the Hausdorff distance between two masks' edges, in pixels.

    Each pixel of one edge has a distance to the nearest pixel of the other. The 95th percentile of those is
    taken in both directions, and the larger is returned.

    Args:
        predicted: H×W.
        reference: H×W. If just one of the two is empty, the distance is the image's diagonal; if both are, 0.

    Example:
        >>> predicted, reference = np.zeros((2, 6, 8), bool)
        >>> predicted[1, 1] = reference[1, 4] = True
        >>> hausdorff_95(predicted, reference), hausdorff_95(np.zeros((6, 8), bool), reference)
        (3.0, 10.0)
    """
    from scipy.spatial import KDTree  # here, because it is slow to load

    if not predicted.any() and not reference.any():
        return 0.0
    if not predicted.any() or not reference.any():
        return math.hypot(*reference.shape)
    predicted_edge, reference_edge = _edge(predicted), _edge(reference)
    to_reference, _ = KDTree(reference_edge).query(predicted_edge)
    to_predicted, _ = KDTree(predicted_edge).query(reference_edge)
    return float(max(np.percentile(to_reference, 95), np.percentile(to_predicted, 95)))


def _edge(mask: Flags) -> NDArray[np.intp]:
    """The row and column of each pixel that has one of its four neighbours outside the mask or the image."""
    padded = np.pad(mask, 1)
    above, below, left, right = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.argwhere(mask & ~(above & below & left & right))


@dataclass(frozen=True)
class PixelSample:
    """One model's segmentations of N images into C classes, one of which is the background.

    Attributes:
        pixels: N×C, the number of pixels of each class in the true mask.
        sums: N×C×WIDTH, each image's `pixel_sums`.
        classes: the names of the C classes.
        groups: N, each image's lesion or patient, numbered from 0.
    """

    pixels: Indices
    sums: Floats
    classes: tuple[str, ...]
    groups: Indices

    def sum(self, name: str) -> Floats:
        """N×C: one of `SUMS`."""
        return self.sums[:, :, SUMS.index(name)]

    def by_bin(self, name: str) -> Floats:
        """N×C×bins: one of `BY_BIN`."""
        start = len(SUMS) + BY_BIN.index(name) * DEFAULT_BINS
        return self.sums[:, :, start : start + DEFAULT_BINS]

    @cached_property
    def predicted(self) -> Floats:
        """N×C: the number of pixels that are predicted as each class."""
        return np.asarray(self.by_bin("predicted").sum(axis=2))

    @cached_property
    def involved(self) -> Flags:
        """N×C: whether the true or the predicted mask has the class."""
        return np.asarray(self.pixels + self.predicted > 0)

    @cached_property
    def foreground(self) -> Flags:
        """C: whether each class is other than the background."""
        return np.array([name.casefold() != BACKGROUND for name in self.classes])

    @cached_property
    def has_lesion(self) -> Flags:
        """N: whether the true mask has any class but the background."""
        return np.asarray(((self.pixels > 0) & self.foreground).any(axis=1))

    @cached_property
    def is_scored(self) -> Flags:
        """N: whether the image counts in Dice, IoU and HD95. One that is rightly empty does not."""
        return np.asarray((self.involved & self.foreground).any(axis=1))

    @cached_property
    def dice_by_class(self) -> Floats:
        """N×C: 2TP / (2TP + FP + FN). It is 0 for a class that is not involved."""
        return np.asarray(2 * self.sum("overlap") / (self.pixels + self.predicted).clip(1))

    @cached_property
    def dice(self) -> Floats:
        """N: each image's Dice. It is 0 for an image that is not scored."""
        return self.per_image(self.dice_by_class)

    def per_image(self, by_class: Floats) -> Floats:
        """N: the mean of N×C values over each image's involved foreground classes; 0 if it has none."""
        counted = self.involved & self.foreground
        return np.asarray((by_class * counted).sum(axis=1) / counted.sum(axis=1).clip(1))

    @cached_property
    def groups_by_class(self) -> Indices:
        """C: the number of groups that have each class in a true mask."""
        return self.count_groups(self.pixels > 0)

    def count_groups(self, among: Flags) -> Indices:
        """For each column of N×C flags, the number of groups that have an image whose flag is set."""
        return count_groups_by_column(self.groups, among)
