"""The figures of a model that answers with a set of classes: how often the set is right, and its size."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtrit

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import groups_by_class, images
from robustbench_med.metrics.registry import Metric, declared_for, metric
from robustbench_med.stats.bootstrap import group_share
from robustbench_med.stats.intervals import SHARE, TAIL, UNSEEN_CASES, Interval, IntervalRule, Resampled

_UNSEEN_CHANGES = 2  # of a set's size by one class, that the interval allows for beyond Student's margin

set_metric = partial(metric, of_answers=True)


@dataclass(frozen=True)
class PredictionSets:
    """A model's set for each of N cases.

    Attributes:
        members: N×C flags, of the classes in each case's set. A set may be empty.
        has_class: N×C flags, of each case's label.
        groups: N, each case's lesion or patient, numbered from 0.
        classes: the names of the C classes.
        groups_by_class: C, the number of groups that have a case of each class.
    """

    members: Flags
    has_class: Flags
    groups: Indices
    classes: tuple[str, ...]
    groups_by_class: Indices


def _has_class(sets: PredictionSets) -> Flags:
    return sets.has_class


def _is_covered_by_class(sets: PredictionSets) -> Flags:
    return sets.members & sets.has_class


def _is_covered(sets: PredictionSets) -> Flags:
    return np.asarray(_is_covered_by_class(sets).any(axis=1))


@set_metric(
    "Coverage",
    "conformal coverage",
    higher_is_better=True,
    tolerance=0.02,
    sums=[_is_covered, images],
    interval=SHARE,
)
def coverage(n_covered: Floats, n_cases: Floats) -> Floats:
    """The share of the images whose set of classes holds their label."""
    return n_covered / n_cases


@set_metric(
    "Coverage",
    "conformal coverage",
    name="coverage",
    higher_is_better=True,
    tolerance=0.05,
    sums=[_is_covered_by_class, _has_class],
    per_class=True,
    interval=SHARE,
    rests_on=groups_by_class,
)
def coverage_by_class(n_covered: Floats, n_cases: Floats) -> Floats:
    """For each class, the share of its images whose set holds that class.

    The sets of a rare class can mostly miss it, while the coverage of all the cases is as promised.
    """
    return n_covered / n_cases


def _sizes(sets: PredictionSets) -> Indices:
    return np.asarray(sets.members.sum(axis=1))


def _one_more_class(sets: PredictionSets) -> float:
    """How far the mean size moves if the sets of one typical lesion or patient gain a class."""
    return group_share(np.ones(len(sets.groups)), sets.groups)


def _bounds_of_size(size: Resampled) -> Interval:
    """Student's bounds, with room for sizes that the test set lacks: often all its sets have one class."""
    standard_error = np.sqrt(size.variance * size.groups / (size.groups - 1))
    student, one_group = stdtrit(size.groups - 1, 1 - TAIL) * standard_error, size.worst_case
    margin = float(max(student + _UNSEEN_CHANGES * one_group, UNSEEN_CASES * one_group))
    return max(0.0, size.value - margin), size.value + margin


@set_metric(
    "Set size",
    "mean set size",
    higher_is_better=False,
    range=(0, None),
    tolerance=0.1,
    sums=[_sizes, images],
    interval=IntervalRule(_bounds_of_size),
    worst_case=_one_more_class,
)
def set_size(total_size: Floats, n_cases: Floats) -> Floats:
    """The mean number of classes in a set. At the same coverage, smaller sets say more."""
    return total_size / n_cases


def declared_of_sets(task: str) -> list[Metric]:
    """A task's metrics that take `PredictionSets`."""
    of_answers = declared_for(task, of_answers=True)
    return [declared for declared in of_answers if declared.name in ("coverage", "set_size")]
