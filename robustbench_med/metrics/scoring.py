"""Computes declared metrics on a sample, with or without its resamples."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from robustbench_med.metrics.bootstrap import resampled_sums
from robustbench_med.metrics.intervals import Resampled
from robustbench_med.metrics.registry import Metric, Statistic, declared_for
from robustbench_med.metrics.sample import DEFAULT_BINS, Floats, Indices, checked_sample


class TaskSample(Protocol):
    """What the sample of any task has."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def groups(self) -> Indices: ...

    @property
    def groups_by_class(self) -> Indices: ...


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
    sample = checked_sample(probabilities, labels, classes, bins=bins)
    return values_of(sample, declared_for("classification"))


def values_of(sample: TaskSample, metrics: Sequence[Metric]) -> dict[str, float | None]:
    """The metrics' values by key; None where one is undefined."""
    return {key: defined(each.values[0]) for key, each in compute(sample, metrics, resample=False).items()}


def defined(value: float) -> float | None:
    """A value as results hold it: None in place of NaN."""
    return float(value) if math.isfinite(value) else None


def compute(sample: TaskSample, metrics: Sequence[Metric], *, resample: bool = True) -> dict[str, Resampled]:
    """Each metric by key, on the sample and, if it is a function of sums, on every resample."""
    sums = _sums(sample, list(dict.fromkeys(each for metric in metrics for each in metric.sums)), resample)
    found, all_groups = {}, int(sample.groups.max()) + 1
    for metric in metrics:
        with np.errstate(divide="ignore", invalid="ignore"):
            if own := [sums[each] for each in metric.sums]:
                further = metric.interval.further_rows(*own) if resample else ()
                rows = np.stack([metric.function(*own), *further], dtype=np.float64)
            else:
                rows = np.array([[metric.function(sample)]], dtype=np.float64)
        whole = Resampled(rows, all_groups, metric.interval, metric.range)
        by_class = metric.rests_on(sample) if metric.rests_on and resample else None
        if metric.per_class:
            for index, each in enumerate(metric.for_classes(sample.classes)):
                groups = all_groups if by_class is None else int(by_class[index])
                found[each.name] = replace(whole, rows=rows[:, :, index], groups=groups)
        else:
            present = () if by_class is None else tuple(by_class[by_class > 0].tolist())
            found[metric.name] = replace(whole, class_groups=present)
    return found


def _sums(sample: TaskSample, statistics: Sequence[Statistic], resample: bool) -> dict[Statistic, Floats]:
    """Each statistic's sum over the images in row 0, and over each resample's in the rows below."""
    per_image = [np.asarray(statistic(sample), np.float64) for statistic in statistics]
    sums = [values.sum(axis=0, keepdims=True) for values in per_image]
    if resample and statistics:
        together = resampled_sums(
            np.hstack([each.reshape(len(each), -1) for each in per_image]), sample.groups
        )
        parts = np.split(together, np.cumsum([own.size for own in sums])[:-1], axis=1)
        sums = [
            np.concatenate([own, part.reshape(-1, *own.shape[1:])])
            for own, part in zip(sums, parts, strict=True)
        ]
    return dict(zip(statistics, sums, strict=True))
