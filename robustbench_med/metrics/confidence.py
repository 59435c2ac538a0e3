"""How honest the probabilities are: calibration errors, proper scores and selective risk."""

import numpy as np
from numpy.typing import NDArray

from robustbench_med.metrics.registry import Sample, metric

Floats = NDArray[np.float64]


def equal_width(bins: int) -> Floats:
    """The inner edges of the bins."""
    return np.arange(1, bins, dtype=np.float64) / bins


def _gaps(stated: Floats, happened: NDArray[np.bool_], edges: Floats) -> tuple[Floats, Floats]:
    """For each bin (lo, hi] that is not empty: |frequency − mean probability|, and its share of the rows."""
    bins = edges.searchsorted(stated, "left")
    counts = np.bincount(bins)
    used = counts > 0
    return np.abs(np.bincount(bins, happened - stated))[used] / counts[used], counts[used] / len(stated)


def _expected_gap(stated: Floats, happened: NDArray[np.bool_], edges: Floats) -> float:
    gaps, shares = _gaps(stated, happened, edges)
    return float(gaps @ shares)


@metric("ECE", higher_is_better=False)
def ece(sample: Sample) -> float:
    """Top-label expected calibration error: Σ share × |accuracy − confidence| over equal-width bins.

    Bins are (lo, hi]. With two classes it is still the predicted class's, not the positive class's.
    """
    return _expected_gap(sample.confidence, sample.correct, equal_width(sample.bins))


@metric("ECE-mass", higher_is_better=False)
def equal_mass_ece(sample: Sample) -> float:
    """Top-label ECE over bins that hold equally many images; equal confidences stay in one bin."""
    count = len(sample.labels)
    last_of_bin = (np.arange(1, sample.bins) * count - 1) // sample.bins
    return _expected_gap(sample.confidence, sample.correct, np.sort(sample.confidence)[last_of_bin])


@metric("cwECE", higher_is_better=False)
def classwise_ece(sample: Sample) -> float:
    """The mean, over the declared classes, of the ECE of each class's probability."""
    columns = zip(sample.probabilities.T, sample.one_hot.T, strict=True)
    return float(np.mean([_expected_gap(*column, equal_width(sample.bins)) for column in columns]))


@metric("MCE", higher_is_better=False)
def mce(sample: Sample) -> float:
    """Maximum calibration error: the largest |accuracy − confidence| among ECE's bins."""
    gaps, _ = _gaps(sample.confidence, sample.correct, equal_width(sample.bins))
    return float(gaps.max())


@metric("NLL", higher_is_better=False)
def nll(sample: Sample) -> float:
    """The mean of −ln p(label). A probability under 2.2e-16 counts as that, as in scikit-learn."""
    return float(surprises(sample).mean())


def surprises(sample: Sample) -> Floats:
    return np.asarray(np.abs(np.log(sample.probabilities[sample.one_hot].clip(np.finfo(np.float64).eps, 1))))


@metric("Brier", higher_is_better=False)
def brier(sample: Sample) -> float:
    """The mean of Σ (p − one-hot label)² over all classes: from 0 to 2, for two classes too."""
    return float(((sample.probabilities - sample.one_hot) ** 2).sum(axis=1).mean())


@metric("AURC", higher_is_better=False)
def aurc(sample: Sample) -> float:
    """Area under the risk–coverage curve: the mean, over k, of the error of the k most confident images.

    Images of equal confidence share their errors, which gives the mean over all their orders.
    """
    return float(selective_risks(sample).mean())


def selective_risks(sample: Sample) -> Floats:
    """For each k, the error of the k most confident images."""
    _, level, counts = np.unique(-sample.confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(level, ~sample.correct) / counts, counts)
    return np.asarray(errors.cumsum() / np.arange(1, len(errors) + 1), dtype=np.float64)


def reliability(sample: Sample) -> Floats:
    """3×bins: each bin's number of images, and its sums of confidences and of right answers."""
    bins = equal_width(sample.bins).searchsorted(sample.confidence)
    columns = (None, sample.confidence, sample.correct)
    return np.array([np.bincount(bins, weights, sample.bins) for weights in columns], dtype=np.float64)
