"""The figures of a model that leaves some cases unanswered.

Two such models answer different cases. To keep them paired, the bootstrap resamples all the patients, and an
unanswered case adds nothing to any sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import groups_by_class, images
from robustbench_med.metrics.registry import Metric, MetricInfo, declared_for, metric
from robustbench_med.stats.intervals import SHARE


@dataclass(frozen=True)
class Answers:
    """Which of a test set's N cases a model has answered.

    Attributes:
        is_answered: N flags.
        groups: N, each case's lesion or patient, numbered from 0.
        classes: the names of the C classes.
        has_class: N×C flags, of each case's label.
        groups_by_class: C, the number of groups that have a case of each class.
    """

    is_answered: Flags
    groups: Indices
    classes: tuple[str, ...]
    has_class: Flags
    groups_by_class: Indices

    def of_all_cases(self, of_answered: Floats) -> Floats:
        """Make a statistic of the answered cases one of all N, which is 0 for the others."""
        values = np.zeros((len(self.groups), *of_answered.shape[1:]))
        values[self.is_answered] = of_answered
        return values


def _is_answered(answers: Answers) -> Flags:
    return answers.is_answered


@metric(
    "Answered",
    "share answered",
    higher_is_better=True,
    tolerance=0.02,
    sums=[_is_answered, images],
    interval=SHARE,
    of_answers=True,
)
def answered(n_answered: Floats, n_cases: Floats) -> Floats:
    """The share of the cases that get an answer. The other measures are of those cases alone."""
    return n_answered / n_cases


def _has_class(answers: Answers) -> Flags:
    return answers.has_class


def _is_answered_and_has_class(answers: Answers) -> Flags:
    return answers.is_answered[:, None] & answers.has_class


@metric(
    "Answered",
    "share answered",
    name="answered",
    higher_is_better=True,
    tolerance=0.02,
    sums=[_is_answered_and_has_class, _has_class],
    per_class=True,
    interval=SHARE,
    rests_on=groups_by_class,
    of_answers=True,
)
def answered_by_class(n_answered: Floats, n_cases: Floats) -> Floats:
    """For each class, the share of its cases that get an answer.

    A rare class can go half unanswered while the share of all the cases hardly moves.
    """
    return n_answered / n_cases


def declared_of_answered(task: str) -> list[Metric]:
    """A task's metrics that take `Answers`."""
    return [declared for declared in declared_for(task, of_answers=True) if declared.name == "answered"]


def leading_keys(of_answers: Mapping[str, MetricInfo], classes: Sequence[str]) -> list[str]:
    """Those of `metrics_of_answers` that every table has. Beyond two classes, each class's would not fit."""
    return [key for key, info in of_answers.items() if not info.family or len(classes) == 2]


def metrics_of_answers(task: str, classes: Sequence[str]) -> dict[str, Metric]:
    """A task's metrics that only a view gives, by key: of the cases answered, and of conformal sets."""
    return {
        of_class.name: of_class
        for declared in declared_for(task, of_answers=True)
        for of_class in declared.for_classes(classes)
    }
