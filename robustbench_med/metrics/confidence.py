"""How honest the probabilities are: calibration errors, proper scores and selective risk."""

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import images
from robustbench_med.metrics.registry import metric
from robustbench_med.metrics.sample import Sample
from robustbench_med.stats.intervals import RARE_LARGE_ERRORS, TAIL, Interval, IntervalRule, Resampled

_FLOOR_TRIALS = 200


def equal_width_bins(probabilities: Floats, bins: int) -> Indices:
    """The bin (lo, hi] of each probability."""
    return np.asarray((np.arange(1, bins, dtype=np.float64) / bins).searchsorted(probabilities), np.int64)


def _gap_by_bin(sample: Sample) -> Floats:
    """N×bins: each image's correctness less its confidence, in the column of its bin."""
    gaps = np.zeros((len(sample.labels), sample.bins))
    own_bins = equal_width_bins(sample.stated, sample.bins)
    gaps[np.arange(len(gaps)), own_bins] = sample.happened - sample.stated
    return gaps


def _errors_of_gaps(gaps: Floats, count: Floats) -> list[Floats]:
    """For each resample, its gaps' total error, their sum along the observed ones, and their plain sum."""
    weighted = gaps / count[:, None]
    return [np.abs(weighted - weighted[0]).sum(axis=1), weighted @ np.sign(weighted[0]), weighted.sum(axis=1)]


def _ece_bounds(resampled: Resampled) -> Interval:
    """Bound ECE, whose estimate is biased upward, so that percentiles would miss a small true value.

    By the triangle inequality, the true ECE is at least the estimate less the total error of the gaps. It is
    seldom above the estimate by more than the noise in the direction of the observed gaps.
    """
    value, (total_error, directed) = resampled.values[0], resampled.rows[1:3, 1:]
    low, high = value - np.quantile(total_error, 1 - TAIL), value + 1.96 * directed.std()
    return max(0.0, float(low)), min(1.0, float(high))


def _ece_bias(resampled: Resampled) -> float:
    """The bias of a calibrated model's ECE, of which resamples show just √2 − 1. Any other has less."""
    return max(0.0, float(resampled.values[1:].mean() - resampled.values[0])) / (2**0.5 - 1)


OF_GAPS = IntervalRule(_ece_bounds, _errors_of_gaps, _ece_bias, signed_row=3)  # of sums by bin, and a count


def ece_floor(sample: Sample) -> float:
    """The mean ECE that a perfectly calibrated model with these confidences scores on independent images."""
    confidence = np.sort(sample.stated)
    _, starts = np.unique(equal_width_bins(confidence, sample.bins), return_index=True)
    rng = np.random.default_rng(0)
    totals = [
        np.abs(np.add.reduceat((rng.random(len(confidence)) < confidence) - confidence, starts)).sum()
        for _ in range(_FLOOR_TRIALS)
    ]
    return float(np.mean(totals) / len(confidence))


@metric(
    "ECE",
    "expected calibration error",
    higher_is_better=False,
    explanation="How far the stated probability is from how often it comes true, on average. 0 is honest.",
    sums=[_gap_by_bin, images],
    interval=OF_GAPS,
    floor=ece_floor,
    tolerance=0.01,
)
def ece(gaps: Floats, count: Floats) -> Floats:
    """Top-label expected calibration error: Σ share × |accuracy − confidence| over equal-width bins.

    Bins are (lo, hi]. With two classes it is still the predicted class's, unless one is named as positive.
    """
    return np.asarray(np.abs(gaps).sum(axis=1) / count)


def _expected_gap(stated: Floats, happened: Flags, bins: Indices) -> float:
    """The mean over the images of their bin's |frequency − mean probability|."""
    return float(np.abs(np.bincount(bins, happened - stated)).sum() / len(stated))


@metric("ECE-mass", "expected calibration error over bins of equal mass", higher_is_better=False)
def equal_mass_ece(sample: Sample) -> float:
    """ECE over bins that hold equally many images; equal confidences stay in one bin."""
    last_of_bin = (np.arange(1, sample.bins) * len(sample.labels) - 1) // sample.bins
    bins = np.sort(sample.stated)[last_of_bin].searchsorted(sample.stated)
    return _expected_gap(sample.stated, sample.happened, bins)


@metric("cwECE", "class-wise expected calibration error", higher_is_better=False, tasks=["classification"])
def classwise_ece(sample: Sample) -> float:
    """The mean, over the declared classes, of the ECE of each class's probability."""
    columns = zip(sample.probabilities.T, sample.one_hot.T, strict=True)
    errors = [
        _expected_gap(stated, member, equal_width_bins(stated, sample.bins)) for stated, member in columns
    ]
    return float(np.mean(errors))


@metric(
    "MCE",
    "maximum calibration error",
    higher_is_better=False,
    explanation="The largest calibration error of any bin, however few its images.",
)
def mce(sample: Sample) -> float:
    """Maximum calibration error: the largest |accuracy − confidence| among ECE's bins."""
    bins = equal_width_bins(sample.stated, sample.bins)
    gaps = np.abs(np.bincount(bins, sample.happened - sample.stated))
    return float((gaps / np.bincount(bins).clip(1)).max())


def _per_image_nll(sample: Sample) -> Floats:
    of_label = sample.probabilities[sample.one_hot]
    return np.asarray(np.abs(np.log(of_label.clip(np.finfo(np.float64).eps, 1))))


@metric(
    "NLL",
    "negative log-likelihood",
    higher_is_better=False,
    explanation="How surprised the model is by the true labels. Confident mistakes cost the most.",
    range=(0, None),
    sums=[_per_image_nll, images],
    interval=RARE_LARGE_ERRORS,
    tolerance=0.02,
)
def nll(total: Floats, count: Floats) -> Floats:
    """The mean of −ln p(label). A probability under 2.2e-16 counts as that, as in scikit-learn."""
    return total / count


def _squared_error(sample: Sample) -> Floats:
    return np.asarray(((sample.probabilities - sample.one_hot) ** 2).sum(axis=1))


@metric(
    "Brier",
    "Brier score",
    higher_is_better=False,
    explanation="The squared error of the probabilities, from 0 to 2.",
    range=(0, 2),
    sums=[_squared_error, images],
    tolerance=0.01,
)
def brier(total: Floats, count: Floats) -> Floats:
    """The mean of Σ (p − one-hot label)² over all classes: from 0 to 2, for two classes too."""
    return total / count


@metric(
    "AURC",
    "area under the risk–coverage curve",
    tasks=["classification"],
    higher_is_better=False,
    explanation="The mean error as the least confident images are set aside, one by one.",
)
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
