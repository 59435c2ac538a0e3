"""The few sums that are kept of a segmented image, in place of its pixels' probabilities."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.sample import DEFAULT_BINS

BACKGROUND = "background"
IGNORED = 255  # in a mask of class indices
# What is kept for each class. `nll` is over its pixels; those of `BY_BIN` are over the ones predicted as it.
SUMS = ("overlap", "hd95", "nll", "brier")
BY_BIN = ("predicted", "confidence", "correct")
WIDTH = len(SUMS) + len(BY_BIN) * DEFAULT_BINS
_EPSILON = float(np.finfo(np.float64).eps)
LARGEST_NLL = -math.log(_EPSILON)  # of one pixel


def pixel_sums(probabilities: NDArray[Any], mask: NDArray[np.uint8], background: int) -> Floats:
    """From C×H×W probabilities and an H×W mask, C×`WIDTH` sums. Ignored pixels count in none."""
    classes, known = len(probabilities), mask != IGNORED
    decided = np.where(known, probabilities.argmax(axis=0), IGNORED)
    scores = probabilities.reshape(classes, -1).compress(known.ravel(), axis=1).astype(np.float64)
    labels, predicted, confidence = mask[known].astype(np.int64), decided[known], scores.max(axis=0)
    of_label, correct = scores[labels, np.arange(len(labels))], labels == predicted
    counts = np.bincount(labels, minlength=classes)
    places = predicted * DEFAULT_BINS + (np.arange(1, DEFAULT_BINS) / DEFAULT_BINS).searchsorted(confidence)
    by_bin = [
        np.bincount(places, weights, classes * DEFAULT_BINS).reshape(classes, -1)
        for weights in (None, confidence, correct)
    ]
    sums = [
        by_bin[2].sum(axis=1),
        [0 if each == background else hd95(mask == each, decided == each) for each in range(classes)],
        np.bincount(labels, -np.log(of_label.clip(_EPSILON, 1)), classes),
        np.square(scores).sum(axis=1) - 2 * np.bincount(labels, of_label, classes) + counts,
    ]
    return np.column_stack([*sums, *by_bin])


def hd95(first: Flags, second: Flags) -> float:
    """The larger of the two directed 95th percentiles of the distances between two masks' edges.

    If just one mask is empty it is the image's diagonal, and if both are, 0.
    """
    from scipy.spatial import KDTree

    if not (first.any() and second.any()):
        return math.hypot(*first.shape) if first.any() or second.any() else 0.0
    edges = _edge(first), _edge(second)
    return max(float(np.percentile(KDTree(to).query(start)[0], 95)) for start, to in (edges, edges[::-1]))


def _edge(mask: Flags) -> NDArray[np.intp]:
    """The places of the pixels that have one of their four neighbours outside the mask or the image."""
    padded = np.pad(mask, 1)
    return np.argwhere(mask & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]))


@dataclass(frozen=True)
class PixelSample:
    """N images' sums over C classes, one of which is the background."""

    pixels: Indices  # N×C: of each class in the mask
    sums: Floats  # N×C×WIDTH
    classes: tuple[str, ...]
    groups: Indices

    def sum(self, name: str) -> Floats:
        """N×C, for one of `SUMS`."""
        return self.sums[:, :, SUMS.index(name)]

    def by_bin(self, name: str) -> Floats:
        """N×C×bins, for one of `BY_BIN`."""
        start = len(SUMS) + BY_BIN.index(name) * DEFAULT_BINS
        return self.sums[:, :, start : start + DEFAULT_BINS]

    @cached_property
    def predicted(self) -> Floats:
        return np.asarray(self.by_bin("predicted").sum(axis=2))

    @cached_property
    def involved(self) -> Flags:
        """N×C: whether the mask or the prediction has the class."""
        return np.asarray(self.pixels + self.predicted > 0)

    @cached_property
    def foreground(self) -> Flags:
        return np.array([name.casefold() != BACKGROUND for name in self.classes])

    @cached_property
    def dice_by_class(self) -> Floats:
        """N×C; 0 for a class that is not involved."""
        return np.asarray(2 * self.sum("overlap") / (self.pixels + self.predicted).clip(1))

    @cached_property
    def has_lesion(self) -> Flags:
        """Whether each image's mask has any class but the background."""
        return np.asarray(((self.pixels > 0) & self.foreground).any(axis=1))

    @cached_property
    def is_scored(self) -> Flags:
        """Whether each image counts in Dice, IoU and HD95. One that is rightly empty does not."""
        return np.asarray((self.involved & self.foreground).any(axis=1))

    @cached_property
    def dice(self) -> Floats:
        """Each image's Dice; 0 for one that is not scored."""
        return self.per_image(self.dice_by_class)

    def per_image(self, by_class: Floats) -> Floats:
        """Each image's mean over the foreground classes that its mask or its prediction has; else 0."""
        counted = self.involved & self.foreground
        return np.asarray((by_class * counted).sum(axis=1) / counted.sum(axis=1).clip(1))

    @cached_property
    def groups_by_class(self) -> Indices:
        return self.count_groups(self.pixels > 0)

    def count_groups(self, among: Flags) -> Indices:
        """For each column of N×C flags, the number of groups that have one set."""
        return np.array([len(np.unique(self.groups[column])) for column in among.T])
