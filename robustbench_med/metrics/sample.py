"""The checked input of the classification metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.core.classes import MAX_CLASSES, class_indices, sorted_classes
from robustbench_med.core.errors import InputError, listing

DEFAULT_BINS = 15
MAX_BINS = 1000


@dataclass(frozen=True)
class Sample:
    """N rows of probabilities over the C declared classes, and their labels as class indices."""

    probabilities: Floats
    labels: Indices
    classes: tuple[str, ...]
    groups: Indices  # each image's lesion or patient, numbered from 0 in the order of their names
    bins: int

    @cached_property
    def predicted(self) -> Indices:
        """The most probable class. A tie goes to the first by name, wherever its column stands."""
        by_name = np.array(class_indices(sorted_classes(self.classes), self.classes), dtype=np.int64)
        return np.asarray(by_name[self.probabilities[:, by_name].argmax(axis=1)])

    @cached_property
    def confidence(self) -> Floats:
        """The probability of the predicted class."""
        return np.asarray(self.probabilities.max(axis=1))

    @cached_property
    def correct(self) -> Flags:
        return np.asarray(self.predicted == self.labels)

    @property
    def stated(self) -> Floats:
        """The probability whose calibration is measured: that of the predicted class."""
        return self.confidence

    @property
    def happened(self) -> Flags:
        """Whether what `stated` is the probability of came true."""
        return self.correct

    @cached_property
    def one_hot(self) -> Flags:
        """The labels as N×C flags."""
        return np.asarray(self.labels[:, None] == np.arange(len(self.classes)))

    @cached_property
    def groups_by_class(self) -> Indices:
        """For each class, the number of groups that have an image of it."""
        return self.count_groups(np.ones(len(self.labels), bool))

    def count_groups(self, among: Flags) -> Indices:
        """For each class, the number of groups that have an image of it among these images."""
        width = len(self.classes)
        return np.bincount(np.unique((self.groups * width + self.labels)[among]) % width, minlength=width)

    @cached_property
    def placements(self) -> Floats:
        """N×C: for a class against the rest, the share of the other side that an image outranks rightly."""
        shares = np.zeros(self.probabilities.shape)
        for column, scores, member in zip(shares.T, self.probabilities.T, self.one_hot.T, strict=True):
            for side, sign in ((member, 1), (~member, -1)):
                ours, others = sign * scores[side], np.sort(sign * scores[~side])
                outranked = others.searchsorted(ours) + others.searchsorted(ours, "right")  # a tie is half
                column[side] = outranked / max(1, 2 * len(others))
        return shares


@dataclass(frozen=True)
class RiskSample(Sample):
    """Two classes, of which the second is the positive one, and a threshold on its probability."""

    threshold: float = 0.5
    prevalence: float | None = None  # to restate figures for, in place of the sample's own

    @cached_property
    def predicted(self) -> Indices:
        """1 where the risk is at or above the threshold."""
        return (self.stated >= self.threshold).astype(np.int64)

    @cached_property
    def confidence(self) -> Floats:
        return np.where(self.predicted, self.stated, 1 - self.stated)

    @property
    def stated(self) -> Floats:
        """The risk."""
        return self.probabilities[:, 1].clip(0, 1)

    @property
    def happened(self) -> Flags:
        return np.asarray(self.labels == 1)


def normalised(weights: Floats) -> Floats:
    """Each row over its sum. It is summed in sorted order, so that no order of classes can break a tie."""
    return np.asarray(weights / np.sort(weights, axis=1).sum(axis=1, keepdims=True))


def softmax(logits: Floats) -> Floats:
    """The probabilities of N×C logits, rounded alike in any order of the classes."""
    return normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))


def checked_bins(bins: int) -> int:
    if not (isinstance(bins, int | np.integer) and 1 <= bins <= MAX_BINS):
        raise InputError(f"The number of bins must be an integer from 1 to {MAX_BINS:,}, not {bins}.")
    return int(bins)


def improper_rows(probabilities: Floats) -> NDArray[np.intp]:
    """The rows that are not distributions, allowing for rounding to three decimals or to half precision."""
    tolerance = max(0.005, 0.0005 * probabilities.shape[1]) + 1e-9
    in_range = ((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all(axis=1)
    return np.flatnonzero(~in_range | (np.abs(probabilities.clip(0, 1).sum(axis=1) - 1) > tolerance))


def checked_sample(
    probabilities: ArrayLike,
    labels: ArrayLike,
    classes: Sequence[str] | None = None,
    groups: ArrayLike | None = None,
    bins: int = DEFAULT_BINS,
) -> Sample:
    """A sample, or an error that says what is wrong. By default each image is a group of its own."""
    bins = checked_bins(bins)
    try:
        rows, indices = np.asarray(probabilities, np.float64), np.asarray(labels, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Probabilities and labels must be arrays of numbers on the CPU: {error}") from error
    if rows.ndim != 2 or rows.shape[0] < 1 or not 2 <= rows.shape[1] <= MAX_CLASSES:
        raise InputError(f"Probabilities must be N×C, with 2 to {MAX_CLASSES:,} classes, not {rows.shape}.")
    count, width = rows.shape
    if indices.shape not in ((count,), (count, 1)):
        raise InputError(f"There are {count} rows of probabilities, but labels of shape {indices.shape}.")
    if len(bad := improper_rows(rows)):
        raise InputError(
            f"Row {listing(bad)} (from 0) is not probabilities from 0 to 1 that sum to 1: "
            f"{rows[bad[0]].tolist()}. Logits need a softmax first."
        )
    if len(strangers := np.setdiff1d(indices, np.arange(width))):
        found = listing(f"{label:g}" for label in strangers)
        raise InputError(f"Labels must be class indices from 0 to {width - 1}; found {found}.")
    names = tuple(str(name) for name in (range(width) if classes is None else classes))
    if len(names) != width or len(set(names)) != width:
        raise InputError(f"There are {width} columns of probabilities, but the classes are {listing(names)}.")
    numbers = np.arange(count) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    return Sample(rows, indices.astype(np.int64).ravel(), names, numbers.astype(np.int64), bins)


def group_numbers(groups: Sequence[str]) -> Indices:
    """Each image's lesion or patient, numbered from 0 in the order of their names."""
    return np.unique(np.asarray(groups), return_inverse=True)[1].astype(np.int64)


def floors_of_zeros(probabilities: Floats) -> tuple[float, ...]:
    """What a probability of exactly 0 stands for, in each column that has one; nothing if none has.

    No model is that sure. A 0 is a value that was rounded away, in a file or in float32, and so lies under
    the smallest one that was not. Half of that is taken, and at most half of a third decimal.
    """
    has_zero = (probabilities == 0).any(axis=0)
    smallest = np.where(probabilities > 0, probabilities, 1).min(axis=0).clip(max=0.001)
    return tuple(np.where(has_zero, smallest / 2, 0).tolist()) if has_zero.any() else ()
