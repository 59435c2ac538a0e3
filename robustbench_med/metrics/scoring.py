"""Checks probabilities and labels, and computes every registered metric."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustbench_med.errors import InputError, listing
from robustbench_med.metrics.classification import recalls
from robustbench_med.metrics.registry import DEFAULT_BINS, METRICS, Sample

MAX_BINS = 1000
MAX_CLASSES = 1000


def score(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = DEFAULT_BINS,
    classes: Sequence[str] | None = None,
) -> dict[str, float | None]:
    """Every metric by name, computed in float64; None where one is undefined.

    Args:
        probabilities: N×C, each row summing to 1. The columns declare the classes and their order.
        labels: N class indices, from 0.
        bins: for the calibration errors.
        classes: names for the `recall_<class>` keys; the indices by default.
    """
    sample = checked_sample(probabilities, labels, bins)
    count = sample.probabilities.shape[1]
    names = [str(name) for name in (range(count) if classes is None else classes)]
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"There are {count} columns of probabilities, but the classes are {listing(names)}.")
    return score_sample(sample, names)


def score_sample(sample: Sample, classes: Sequence[str]) -> dict[str, float | None]:
    values = {name: metric.function(sample) for name, metric in METRICS.items()}
    return values | {f"recall_{name}": value for name, value in zip(classes, recalls(sample), strict=True)}


def improper_rows(probabilities: NDArray[np.float64]) -> NDArray[np.intp]:
    """The rows that are not distributions, allowing for rounding to three decimals or to half precision."""
    tolerance = max(0.005, 0.0005 * probabilities.shape[1]) + 1e-9
    in_range = ((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all(axis=1)
    return np.flatnonzero(~in_range | (np.abs(probabilities.clip(0, 1).sum(axis=1) - 1) > tolerance))


def checked_sample(probabilities: ArrayLike, labels: ArrayLike, bins: int = DEFAULT_BINS) -> Sample:
    if not (isinstance(bins, int | np.integer) and 1 <= bins <= MAX_BINS):
        raise InputError(f"The number of bins must be an integer from 1 to {MAX_BINS:,}, not {bins}.")
    try:
        rows, indices = np.asarray(probabilities, np.float64), np.asarray(labels, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Probabilities and labels must be arrays of numbers on the CPU: {error}") from error
    if rows.ndim != 2 or rows.shape[0] < 1 or not 2 <= rows.shape[1] <= MAX_CLASSES:
        raise InputError(f"Probabilities must be N×C, with 2 to {MAX_CLASSES:,} classes, not {rows.shape}.")
    if indices.shape not in ((len(rows),), (len(rows), 1)):
        raise InputError(f"There are {len(rows)} rows of probabilities, but labels of shape {indices.shape}.")
    if len(bad := improper_rows(rows)):
        raise InputError(
            f"Row {listing(bad)} (from 0) is not probabilities from 0 to 1 that sum to 1: "
            f"{rows[bad[0]].tolist()}. Logits need a softmax first."
        )
    if len(strangers := np.setdiff1d(indices, np.arange(rows.shape[1]))):
        found = listing(f"{label:g}" for label in strangers)
        raise InputError(f"Labels must be class indices from 0 to {rows.shape[1] - 1}; found {found}.")
    return Sample(rows, indices.astype(np.int64).ravel(), bins)
