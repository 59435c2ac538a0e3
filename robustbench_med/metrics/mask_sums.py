"""The few sums that are kept of a segmented image, in place of its pixels' probabilities.

Every segmentation metric follows from these, so a run stays small, and the model is never needed again.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.confidence import equal_width_bins
from robustbench_med.metrics.edges import EdgeAgreement, edge_agreement
from robustbench_med.metrics.lesions import LesionCounts, count_lesions
from robustbench_med.metrics.probabilities import EPSILON
from robustbench_med.metrics.sample import DEFAULT_BINS, count_groups_by_column

BACKGROUND = "background"
IGNORED = 255  # in a mask of class indices: a pixel that counts in nothing
LARGEST_NLL = -math.log(EPSILON)  # of one pixel

# What is kept of an image, for each class:
SUMS = (
    "overlap",  # the number of its pixels that are predicted as it
    "hd95",  # see `edge_agreement`; 0 for the background
    "nll",  # Σ −ln p over its pixels
    "brier",  # Σ (p − 1 or 0)² of its probability, over all the pixels
    "surface_dice",  # see `edge_agreement`; 0 for the background, as the next three are
    "true_lesions",  # see `count_lesions`
    "found_lesions",
    "false_lesions",
)
# And in each bin of the confidence, of the pixels that are predicted as that class:
BY_BIN = (
    "predicted",  # their number
    "confidence",  # the sum of their probabilities
    "correct",  # the number that are right
)
WIDTH = len(SUMS) + len(BY_BIN) * DEFAULT_BINS


class PixelMaps(NamedTuple):
    """All that the sums need of one image's C×H×W probabilities. It is small enough to leave a device."""

    predicted: NDArray[Any]  # H×W: each pixel's predicted class
    confidence: NDArray[Any]  # H×W: the probability of that class
    of_label: NDArray[Any]  # H×W: the probability of the true class; anything where that is `IGNORED`
    brier: NDArray[Any]  # C: see `SUMS`


def pixel_sums(probabilities: NDArray[Any], mask: NDArray[np.uint8], background: int) -> Floats:
    """Reduce one segmented image to the sums that are kept of it. Each pixel has its most probable class.

    Args:
        probabilities: C×H×W.
        mask: H×W, each pixel's true class or `IGNORED`.
        background: the index of the class that is no lesion.

    Returns:
        C×WIDTH: for each class its `SUMS`, and then the bins of each of `BY_BIN`.
    """
    is_label = mask == np.arange(len(probabilities))[:, None, None]
    maps = PixelMaps(
        predicted=probabilities.argmax(axis=0),
        confidence=probabilities.max(axis=0),
        of_label=(probabilities * is_label).sum(axis=0),
        brier=np.square(probabilities.astype(np.float64) - is_label)[:, mask != IGNORED].sum(axis=1),
    )
    return sums_of_maps(maps, mask, background)


def sums_of_maps(maps: PixelMaps, mask: NDArray[np.uint8], background: int) -> Floats:
    """As `pixel_sums`, for probabilities that have been reduced to their maps already."""
    n_classes, known = len(maps.brier), mask != IGNORED
    predicted_mask = np.where(known, maps.predicted, IGNORED)

    # From here on, the P known pixels stand in a row.
    labels, predicted = mask[known].astype(np.int64), predicted_mask[known].astype(np.int64)
    confidence, of_label = maps.confidence[known].astype(np.float64), maps.of_label[known].astype(np.float64)
    class_and_bin = predicted * DEFAULT_BINS + equal_width_bins(confidence, DEFAULT_BINS)

    def by_predicted_class_and_bin(weights: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(class_and_bin, weights, minlength=n_classes * DEFAULT_BINS).reshape(n_classes, -1)

    correct = by_predicted_class_and_bin(labels == predicted)
    kept = {
        **_sums_of_shapes(predicted_mask, mask, n_classes, background),
        "overlap": correct.sum(axis=1),
        "nll": np.bincount(labels, -np.log(of_label.clip(EPSILON, 1)), minlength=n_classes),
        "brier": maps.brier,
        "predicted": by_predicted_class_and_bin(None),
        "confidence": by_predicted_class_and_bin(confidence),
        "correct": correct,
    }
    return np.column_stack([kept[name] for name in (*SUMS, *BY_BIN)])


def predicted_mask_sums(predicted: NDArray[np.uint8], mask: NDArray[np.uint8], n_classes: int) -> Floats:
    """As `pixel_sums`, for a predicted mask without probabilities. The sums that need those are NaN.

    Args:
        predicted: H×W, each pixel's predicted class, of which 0 is the background.
        mask: H×W, each pixel's true class or `IGNORED`.
        n_classes: C, with the background.

    Example:
        >>> sums = predicted_mask_sums(np.array([[0, 1, 1]]), np.array([[0, 0, 1]]), n_classes=2)
        >>> sums[:, SUMS.index("overlap")].tolist(), sums[:, SUMS.index("nll")].tolist()
        ([1.0, 1.0], [nan, nan])
    """
    known = mask != IGNORED
    overlap = np.bincount(mask[known & (predicted == mask)], minlength=n_classes)
    in_last_bin = np.arange(DEFAULT_BINS) == DEFAULT_BINS - 1  # only the totals over the bins are read
    kept = {
        **_sums_of_shapes(np.where(known, predicted, IGNORED), mask, n_classes, background=0),
        "overlap": overlap,
        "nll": np.full(n_classes, np.nan),
        "brier": np.full(n_classes, np.nan),
        "predicted": np.outer(np.bincount(predicted[known], minlength=n_classes), in_last_bin),
        "confidence": np.full((n_classes, DEFAULT_BINS), np.nan),
        "correct": np.outer(overlap, in_last_bin),
    }
    return np.column_stack([kept[name] for name in (*SUMS, *BY_BIN)])


def _sums_of_shapes(
    predicted: NDArray[Any], mask: NDArray[Any], n_classes: int, background: int
) -> dict[str, Floats]:
    """Those of `SUMS` that compare the edges and the lesions of two H×W masks, each with C values."""
    names = (*EdgeAgreement._fields, *LesionCounts._fields)
    values = np.zeros((len(names), n_classes))
    for index in range(n_classes):
        if index != background:
            areas = predicted == index, mask == index
            values[:, index] = (*edge_agreement(*areas), *count_lesions(*areas))
    return dict(zip(names, values, strict=True))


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

    def foreground_sum(self, name: str) -> Floats:
        """N: one of `SUMS`, added up over the foreground classes."""
        return np.asarray(self.sum(name)[:, self.foreground].sum(axis=1))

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
        """N: whether the image counts in Dice and its kin. One that is rightly empty does not."""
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
