"""A seeded bootstrap over groups, vectorised through sums.

Every metric here is a function of a few sums over images. So a resample is a row of counts, one per group,
and all resamples of all metrics are one matrix product. Cells of the same images get the same resamples,
which makes their differences paired.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from robustbench_med.metrics import Sample
from robustbench_med.metrics.classification import placements
from robustbench_med.metrics.confidence import equal_width, surprises

Floats = NDArray[np.float64]

RESAMPLES = 1000
FEWEST_GROUPS = 10  # below this a bootstrap says nothing
RESAMPLED = ("accuracy", "balanced_accuracy", "macro_f1", "kappa", "qwk", "auroc", "ece", "nll", "brier")
_FLOOR_TRIALS = 200
_CHUNK = 2**22  # values at a time


@dataclass(frozen=True)
class Resampled:
    """Row 0 is the sample itself; the others are its resamples. NaN is undefined."""

    metrics: dict[str, Floats]
    gaps: Floats  # per ECE bin: its share of the images × (accuracy − confidence)
    groups: int


def resample(sample: Sample, groups: Sequence[str]) -> Resampled:
    names, members = np.unique(np.asarray(groups), return_inverse=True)
    counts, rows = _counts(len(names)), np.arange(len(members))
    to_groups = sparse.csr_array((np.ones(len(rows)), (members, rows)))
    classes = sample.probabilities.shape[1]

    def spread(values: Floats | float, index: NDArray[np.int64], width: int) -> Floats:
        table = np.zeros((len(rows), width))
        table[rows, index] = values
        return table

    ranks = placements(sample)
    parts = [
        sample.one_hot,
        spread(1.0, sample.predicted, classes),
        sample.one_hot * sample.correct[:, None],
        ranks * sample.one_hot,
        ranks * ~sample.one_hot,
        spread(
            sample.correct - sample.confidence,
            equal_width(sample.bins).searchsorted(sample.confidence),
            sample.bins,
        ),
        np.stack(
            [
                (sample.labels - sample.predicted) ** 2,
                surprises(sample),
                ((sample.probabilities - sample.one_hot) ** 2).sum(1),
            ],
            1,
        ),
    ]
    by_group, step = to_groups @ np.hstack(parts), max(1, _CHUNK // len(names))
    sums = np.vstack(
        [counts[start : start + step].astype(np.float64) @ by_group for start in range(0, len(counts), step)]
    )
    ends = np.cumsum([part.shape[1] for part in parts])[:-1]
    return _from_sums(
        *np.split(sums / sums[:, :classes].sum(1, keepdims=True), ends, axis=1), groups=len(names)
    )


def _from_sums(*shares: Floats, groups: int) -> Resampled:
    labelled, predicted, hit, member_ranks, other_ranks, gaps, losses = shares
    grades = np.arange(labelled.shape[1], dtype=np.float64)
    chance_distance = ((labelled @ (grades[:, None] - grades) ** 2) * predicted).sum(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # AUROC is linearised as by DeLong: the mean placement of the positives plus that of the negatives.
        positives, negatives = (
            member_ranks / labelled,
            other_ranks / np.where(labelled < 1, 1 - labelled, np.nan),
        )
        metrics = {
            "accuracy": hit.sum(1),
            "balanced_accuracy": _mean_of_defined(hit / labelled),
            "macro_f1": _mean_of_defined(2 * hit / (labelled + predicted)),
            "kappa": 1 - (1 - hit.sum(1)) / (1 - (labelled * predicted).sum(1)),
            "qwk": 1 - losses[:, 0] / chance_distance,
            "auroc": _mean_of_defined(positives + negatives - positives[0]).clip(0, 1),
            "ece": np.abs(gaps).sum(1),
            "nll": losses[:, 1],
            "brier": losses[:, 2],
        }
    return Resampled(metrics, gaps, groups)


def _mean_of_defined(values: Floats) -> Floats:
    return np.asarray(np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1))


@lru_cache(maxsize=4)
def _counts(groups: int) -> NDArray[np.uint8]:
    rng = np.random.default_rng(0)
    counts = np.ones((RESAMPLES + 1, groups), np.uint8)
    for row in counts[1:]:
        row[:] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return counts


def interval(resampled: Resampled, metric: str) -> tuple[float, float] | None:
    """The 95% interval; None where the data cannot give one."""
    value, draws = float(resampled.metrics[metric][0]), resampled.metrics[metric][1:]
    if resampled.groups < FEWEST_GROUPS or np.isnan(value) or np.isnan(draws).mean() > 0.025:
        return None
    if metric == "ece":
        return _ece_interval(resampled.gaps)
    low, high = (float(bound) for bound in np.nanquantile(draws, [0.025, 0.975]))
    if high - low > 1e-12:
        return min(low, value), max(high, value)
    if metric == "accuracy" and round(value, 12) in (
        0,
        1,
    ):  # no resample can differ: Clopper and Pearson's bound
        bound = 0.025 ** (1 / resampled.groups)
        return (bound, 1.0) if value > 0.5 else (0.0, 1 - bound)
    return None


def _ece_interval(gaps: Floats) -> tuple[float, float]:
    """ECE's estimate is biased upward, so percentiles would miss a small true value.

    By the triangle inequality, the true ECE is at least the estimate less the total error of the gaps. It is
    seldom above the estimate by more than the noise in the direction of the observed gaps.
    """
    observed, draws = gaps[0], gaps[1:]
    value = np.abs(observed).sum()
    low = value - np.quantile(np.abs(draws - observed).sum(1), 0.975)
    return max(0.0, float(low)), min(1.0, float(value + 1.96 * (draws @ np.sign(observed)).std()))


def ece_floor(sample: Sample) -> float:
    """The mean ECE that a perfectly calibrated model with these confidences scores on independent images."""
    confidence = np.sort(sample.confidence)
    _, starts = np.unique(equal_width(sample.bins).searchsorted(confidence), return_index=True)
    rng = np.random.default_rng(0)
    totals = [
        np.abs(np.add.reduceat((rng.random(len(confidence)) < confidence) - confidence, starts)).sum()
        for _ in range(_FLOOR_TRIALS)
    ]
    return float(np.mean(totals) / len(confidence))
