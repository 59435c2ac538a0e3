"""Computes declared metrics on a sample, with or without its resamples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.metrics.registry import Metric, Statistic, declared_for
from robustbench_med.metrics.sample import DEFAULT_BINS, checked_sample
from robustbench_med.stats.bootstrap import group_share, resampled_sums
from robustbench_med.stats.intervals import SHARE, Resampled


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
    statistics = dict.fromkeys(statistic for metric in metrics for statistic in metric.sums)
    per_image = {statistic: np.asarray(statistic(sample), np.float64) for statistic in statistics}
    sums = _sums(per_image, sample.groups, resample)
    found: dict[str, Resampled] = {}
    for metric in metrics:
        own_sums = [sums[statistic] for statistic in metric.sums]
        with np.errstate(divide="ignore", invalid="ignore"):
            whole = _resampled(metric, sample, own_sums, resample)
            parts = _with_groups(metric, sample, whole, own_sums) if resample else _by_class(metric, whole)
        if resample and metric.interval is SHARE:
            hits, cases = (np.atleast_2d(per_image[statistic].T) for statistic in metric.sums)
            parts = [_as_share(*own, sample.groups) for own in zip(parts, hits, cases, strict=True)]
        found |= zip((named.name for named in metric.for_classes(sample.classes)), parts, strict=True)
    return found


def _resampled(metric: Metric, sample: TaskSample, sums: Sequence[Floats], resample: bool) -> Resampled:
    """The metric's rows. Those of a metric of each class have a last axis for the classes."""
    if sums:
        rows = np.stack([metric.function(*sums), *(metric.interval.further_rows(*sums) if resample else ())])
    else:
        rows = np.array([[metric.function(sample)]])
    return Resampled(rows.astype(np.float64), int(sample.groups.max()) + 1, metric.interval, metric.range)


def _by_class(metric: Metric, whole: Resampled) -> list[Resampled]:
    """The figure of each class or, if the metric is not one of each class, its one figure."""
    if not metric.per_class:
        return [whole]
    return [replace(whole, rows=rows) for rows in np.moveaxis(whole.rows, 2, 0)]


def _with_groups(
    metric: Metric, sample: TaskSample, whole: Resampled, sums: Sequence[Floats]
) -> list[Resampled]:
    """The figures of `_by_class`, with what their intervals need to know of the lesions or patients."""
    parts = _by_class(metric, whole)
    if metric.worst_case:
        changes = metric.worse_sign * np.atleast_1d(metric.worst_case(sample))
        parts = [replace(part, worst_case=float(change)) for part, change in zip(parts, changes, strict=True)]
    if metric.rests_on is None:
        return parts
    groups = np.asarray(metric.rests_on(sample))
    if metric.per_class:
        return [replace(part, groups=int(count)) for part, count in zip(parts, groups, strict=True)]
    class_values = (
        metric.mean_of(*(own[:1] for own in sums))[0][groups > 0].tolist() if metric.mean_of else []
    )
    return [
        replace(parts[0], class_groups=tuple(groups[groups > 0].tolist()), class_values=tuple(class_values))
    ]


def _as_share(share: Resampled, hits: Floats, cases: Floats, groups: Indices) -> Resampled:
    """The share with each group's part of it, from which a paired difference sees who changed."""
    counted = np.bincount(groups, cases) > 0
    by_group = np.bincount(groups, hits)[counted] / max(1.0, cases.sum())
    return replace(share, by_group=by_group, worst_case=-group_share(cases, groups))


def _sums(per_image: Mapping[Statistic, Floats], groups: Indices, resample: bool) -> dict[Statistic, Floats]:
    """Each statistic's sum over the images in row 0, and over each resample's in the rows below."""
    sums = [values.sum(axis=0, keepdims=True) for values in per_image.values()]
    if resample and per_image:
        columns = np.hstack([values.reshape(len(values), -1) for values in per_image.values()])
        parts = np.split(resampled_sums(columns, groups), np.cumsum([own.size for own in sums])[:-1], axis=1)
        sums = [
            np.concatenate([own, part.reshape(-1, *own.shape[1:])])
            for own, part in zip(sums, parts, strict=True)
        ]
    return dict(zip(per_image, sums, strict=True))
