"""The task that a view makes of a classification: some classes against the rest, at a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustbench_med.metrics import Metric
from robustbench_med.metrics.curves import Curves, RiskCurves
from robustbench_med.metrics.sample import RiskSample, Sample
from robustbench_med.tasks.classification import Classification
from robustbench_med.tasks.task import Headlines, Outputs, Targets, Task


@dataclass(frozen=True)
class OperatingPoint(Classification):
    """The second of two classes is the positive one. An image is flagged at a risk of `threshold` or more."""

    name = "operating-point"
    threshold: float = 0.5
    prevalence: float | None = None
    case_thresholds: tuple[float, ...] = ()  # of pooled folds. `threshold` is then their mean

    def of_folds(self, tasks: Sequence[Task], sizes: Sequence[int]) -> Task:
        thresholds = [task.threshold for task in tasks if isinstance(task, OperatingPoint)]
        if len(set(thresholds)) == 1:
            return self
        of_cases = tuple(np.repeat(thresholds, sizes).tolist())
        return replace(self, threshold=float(np.mean(thresholds)), case_thresholds=of_cases)

    def for_cases(self, rows: Sequence[int]) -> Task:
        if not self.case_thresholds:
            return self
        return replace(self, case_thresholds=tuple(self.case_thresholds[row] for row in rows))

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> RiskSample:
        checked = super().sample(targets, outputs, classes, groups, bins)
        of_cases = np.array(self.case_thresholds) if self.case_thresholds else None
        return RiskSample(
            **vars(checked), threshold=self.threshold, prevalence=self.prevalence, case_thresholds=of_cases
        )

    def headlines(self, ordinal: bool) -> Headlines:
        decisions = ("sensitivity", "specificity", "ppv", "npv")
        return Headlines(
            agreement="auroc",
            calibration="ece",
            loss="nll",
            tabled=decisions,
            compared=(*decisions, "net_benefit", "auroc", "average_precision", "ece"),
            printed=(
                *decisions,
                "net_benefit",
                "auroc",
                "average_precision",
                "ece",
                "observed_expected",
                "calibration_slope",
            ),
            pair=("sensitivity", "specificity"),
            risk_of="being positive",
        )

    def metrics(self, classes: Sequence[str]) -> dict[str, Metric]:
        """The recalls are the sensitivity and the specificity, which the gate watches under those names."""
        return {
            key: metric.model_copy(update={"tolerance": None}) if metric.family else metric
            for key, metric in super().metrics(classes).items()
        }

    def groups_found(self, sample: Sample) -> dict[str, int]:
        return dict(zip(("specificity", "sensitivity"), super().groups_found(sample).values(), strict=True))

    def collapse(self, sample: Sample) -> str | None:
        """The decision that at least 95% of each class get. A strict threshold alone is no collapse."""
        images_by_class = [has_class for has_class in sample.one_hot.T if has_class.any()]
        for decision, name in enumerate(sample.classes):
            got_it = sample.predicted == decision
            if len(images_by_class) == 2 and all(got_it[images].mean() >= 0.95 for images in images_by_class):
                return f"{got_it.mean():.0%} '{name}'"
        return None

    def better_naming(self, sample: Sample) -> dict[str, str]:
        return {}

    def curves(self, sample: Sample) -> Curves:
        assert isinstance(sample, RiskSample)
        return Curves.of(sample).model_copy(update={"of_risk": RiskCurves.of(sample)})
