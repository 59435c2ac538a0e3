"""The task that a view makes of multi-label data: each finding is flagged at a threshold of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from robustbench_med.metrics.multi_label import AT_THRESHOLDS, FindingsSample
from robustbench_med.metrics.sample import count_groups_by_column
from robustbench_med.tasks.multi_label import MultiLabel
from robustbench_med.tasks.task import Headlines, Outputs, Targets


@dataclass(frozen=True)
class FindingThresholds(MultiLabel):
    """A finding is flagged where its probability is at least its threshold.

    Attributes:
        thresholds: each finding's name with its threshold. One that has none is flagged above 0.5.
    """

    name = AT_THRESHOLDS
    thresholds: tuple[tuple[str, float], ...] = ()

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> FindingsSample:
        sample = super().sample(targets, outputs, classes, groups, bins)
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
