"""The figures of a model that leaves some cases unanswered.

Two such models answer different cases. To keep them paired, the bootstrap resamples all the patients, and an
unanswered case adds nothing to any sum.
"""

from dataclasses import dataclass

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import images
from robustbench_med.metrics.registry import metric
from robustbench_med.stats.intervals import SHARE


@dataclass(frozen=True)
class Answers:
    """Which of a test set's N cases a model has answered.

    Attributes:
        is_answered: N flags.
        groups: N, each case's lesion or patient, numbered from 0.
    """

    is_answered: Flags
    groups: Indices

    @property
    def classes(self) -> tuple[str, ...]:
        """None: the share that is answered is of all the classes together."""
        return ()

    @property
    def groups_by_class(self) -> Indices:
        return np.zeros(0, np.int64)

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
    tasks=["operating-point"],
    tolerance=0.02,
    sums=[_is_answered, images],
    interval=SHARE,
    of_answers=True,
)
def answered(n_answered: Floats, n_cases: Floats) -> Floats:
    """The share of the cases that get an answer. The other measures are of those cases alone."""
    return n_answered / n_cases
