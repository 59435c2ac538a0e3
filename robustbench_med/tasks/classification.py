"""The task in which each image has one of several classes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from robustbench_med.core.arrays import Indices
from robustbench_med.core.classes import match_class
from robustbench_med.metrics import metric_named
from robustbench_med.metrics.curves import Curves
from robustbench_med.metrics.naming import better_naming
from robustbench_med.metrics.sample import Sample, checked_sample
from robustbench_med.tasks.features import WITHOUT_MASKS
from robustbench_med.tasks.task import (
    Headlines,
    Outputs,
    Pooled,
    Targets,
    Task,
    WorstCases,
    largest_by_unit,
    means_by_unit,
)

if TYPE_CHECKING:
    from torch import nn

    from robustbench_med.tasks.outputs import OutputRules


class Classification(Task):
    """A target is a class's index, and an output is a probability for each class.

    Example:
        >>> Classification().targets(["nevus", "melanoma", "nevus"], classes=["melanoma", "nevus"])
        array([1, 0, 1])
    """

    name = "classification"
    refusals = WITHOUT_MASKS

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Targets:
        index_of = {label: match_class(label, classes) for label in set(labels)}
        return np.array([index_of[label] for label in labels], dtype=np.int64)

    def label_columns(self, targets: Targets, classes: Sequence[str]) -> dict[str, Any]:
        return {"label": [classes[target] for target in targets]}

    def classes_in(self, targets: Targets, classes: Sequence[str]) -> Targets:
        return np.asarray(targets[:, None] == np.arange(len(classes)))

    def output_rules(self) -> "OutputRules":
        from robustbench_med.tasks.outputs import SoftmaxOutputs

        return SoftmaxOutputs()

    def loss(self, name: str | None = None) -> "nn.Module":
        from torch import nn  # here, because results are read without torch

        return nn.CrossEntropyLoss()

    def to_columns(self, targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Mapping[str, Any]:
        probabilities = {f"prob_{name}": outputs[:, index] for index, name in enumerate(classes)}
        return {"label": pa.array(classes).take(targets), **probabilities}

    def from_columns(self, table: pa.Table, classes: Sequence[str]) -> tuple[Targets, Outputs]:
        probabilities = np.stack([table[f"prob_{name}"].to_numpy() for name in classes], axis=1)
        return self.targets(table["label"].to_pylist(), classes), probabilities

    def reorder_targets(self, targets: Targets, order: Sequence[int]) -> Targets:
        return np.argsort(order).astype(np.int64)[targets]

    def pooled_by_mean(
        self, targets: Targets, outputs: Outputs, units: Indices, positives: Sequence[int]
    ) -> Pooled:
        compared = self.binary_targets(targets, positives) if positives else targets
        is_mixed = largest_by_unit(compared, units) != -largest_by_unit(-compared, units)
        _, first_rows = np.unique(units, return_index=True)
        return Pooled(targets[first_rows], means_by_unit(outputs, units), is_mixed)

    def pooled_by_max(
        self, targets: Targets, outputs: Outputs, units: Indices, positives: Sequence[int]
    ) -> Pooled:
        """A unit has the probabilities of its riskiest image, and the class of its riskiest positive one."""
        risks = outputs[:, positives].sum(axis=1)
        last_of_each_unit = np.bincount(units).cumsum() - 1
        riskiest = np.lexsort([risks, units])[last_of_each_unit]
        labelling = np.lexsort([risks, self.binary_targets(targets, positives), units])[last_of_each_unit]
        return Pooled(targets[labelling], outputs[riskiest], np.zeros(len(riskiest), bool))

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> Sample:
        return checked_sample(outputs, targets, classes, groups, bins)

    def headlines(self, ordinal: bool) -> Headlines:
        agreement = "qwk" if ordinal else "kappa"  # QWK means something only where classes have an order
        decisions, scores = ("accuracy", "macro_f1", agreement), ("ece", "nll", "brier")
        return Headlines(
            agreement=agreement,
            calibration="ece",
            loss="nll",
            tabled=(*decisions, "ece"),
            compared=(*decisions, *scores),
            printed=(*decisions, "auroc", *scores),
        )

    def decisions(self, sample: Sample) -> Targets:
        return sample.predicted

    def collapse(self, sample: Sample) -> str | None:
        """The class that gets at least 95% of the predictions though it has at most 90% of the labels.

        Where it has more of the labels, the other classes must get at most a tenth of their share.
        """
        images, predictions_by_class = len(sample.labels), np.bincount(sample.predicted)
        favourite = int(predictions_by_class.argmax())
        predicted_otherwise = images - predictions_by_class[favourite]
        labelled_otherwise = images - sample.one_hot[:, favourite].sum()
        limit = images / 20 if 10 * labelled_otherwise >= images else labelled_otherwise / 10
        if labelled_otherwise and predicted_otherwise <= limit:
            return f"{predictions_by_class[favourite] / images:.0%} '{sample.classes[favourite]}'"
        return None

    def groups_found(self, sample: Sample) -> dict[str, int]:
        recalls = metric_named(self.name, "recall").figure_keys(sample.classes)
        return dict(zip(recalls, sample.count_groups(sample.correct).tolist(), strict=True))

    def better_naming(self, sample: Sample) -> dict[str, str]:
        return better_naming(sample.probabilities, sample.one_hot, sample.classes, sample.groups)

    def curves(self, sample: Sample) -> Curves:
        return Curves.of(sample)

    def worst_cases(self, sample: Sample, clean: Sample | None) -> WorstCases:
        """The wrong decisions, the most confident first. A flip was right on the clean image."""
        images, names = range(len(sample.labels)), np.array(sample.classes, object)
        confidence = sample.probabilities[images, sample.predicted]
        wrong = np.flatnonzero(sample.predicted != sample.labels).tolist()
        mistakes = sorted(wrong, key=lambda image: -confidence[image])
        flips = [image for image in mistakes if clean and clean.predicted[image] == sample.labels[image]]
        columns = {
            "label": names[sample.labels].tolist(),
            "predicted": names[sample.predicted].tolist(),
            "confidence": confidence.tolist(),
            "predicted_clean": names[clean.predicted].tolist() if clean else [None] * len(images),
        }
        return WorstCases(mistakes, flips, columns)
