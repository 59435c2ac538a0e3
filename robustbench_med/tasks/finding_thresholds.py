"""The task that a view makes of multi-label data: each finding is flagged at a threshold of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustbench_med.metrics.multi_label import AT_THRESHOLDS, FindingsSample
from robustbench_med.metrics.sample import count_groups_by_column
from robustbench_med.tasks.multi_label import MultiLabel
from robustbench_med.tasks.task import Headlines, Outputs, Targets, Task


@dataclass(frozen=True)
class FindingThresholds(MultiLabel):
    """A finding is flagged where its probability is at least its threshold.

    Attributes:
        thresholds: each finding's name with its threshold. One that has none is flagged above 0.5.
        of_cases: in place of that, the thresholds of each case's fold, where folds are pooled.
    """

    name = AT_THRESHOLDS
    thresholds: tuple[tuple[str, float], ...] = ()
    of_cases: tuple[dict[str, float], ...] = ()

    def of_folds(self, tasks: Sequence[Task], sizes: Sequence[int]) -> Task:
        of_folds = [dict(task.thresholds) for task in tasks if isinstance(task, FindingThresholds)]
        of_cases = (thresholds for thresholds, size in zip(of_folds, sizes, strict=True) for _ in range(size))
        return self if all(task == self for task in tasks) else replace(self, of_cases=tuple(of_cases))

    def for_cases(self, rows: Sequence[int]) -> Task:
        return replace(self, of_cases=tuple(self.of_cases[row] for row in rows)) if self.of_cases else self

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> FindingsSample:
        sample = super().sample(targets, outputs, classes, groups, bins)
        if self.of_cases:
            of_cases = [[thresholds[name] for name in classes] for thresholds in self.of_cases]
            return replace(sample, case_thresholds=np.array(of_cases))
        return replace(sample, thresholds=dict(self.thresholds))

    def headlines(self, ordinal: bool) -> Headlines:
        decisions = ("sensitivity", "specificity", "ppv", "npv")
        measures = (*decisions, "auroc", "average_precision", "ece")
        changes = {"tabled": decisions, "compared": measures, "printed": measures, "pair": decisions[:2]}
        return super().headlines(ordinal).model_copy(update=changes)

    def groups_found(self, sample: FindingsSample) -> dict[str, int]:
        counts = count_groups_by_column(sample.groups, sample.flagged & (sample.labels == 1)).tolist()
        return {f"sensitivity_{name}": count for name, count in zip(sample.classes, counts, strict=True)}

    def better_naming(self, sample: FindingsSample) -> dict[str, str]:
        return {}
