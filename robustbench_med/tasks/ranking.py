"""The task of imported scores that are no probabilities, and so can only put images in order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from robustbench_med.core.errors import InputError
from robustbench_med.metrics.curves import Curves
from robustbench_med.metrics.multi_label import FindingsSample
from robustbench_med.tasks.features import Feature
from robustbench_med.tasks.multi_label import MultiLabel
from robustbench_med.tasks.task import Headlines, Outputs, Targets

_IF_LOGITS = "If they are logits, read their file with: --outputs logits"


class Ranking(MultiLabel):
    """Each class is taken against the rest, as a finding is. An output is any number, higher for likelier."""

    name = "ranking"
    refusals = MultiLabel.refusals | {
        Feature.PROBABILITY_VIEWS: (
            f"These scores are no probabilities, so they take no threshold and no calibration. {_IF_LOGITS}"
        ),
        Feature.ENSEMBLE: f"These scores are no probabilities, so their mean says nothing. {_IF_LOGITS}",
        Feature.WORST_CASES: f"These scores are no probabilities, so they make no decisions. {_IF_LOGITS}",
    }

    def to_columns(self, targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Mapping[str, Any]:
        labels = {f"label_{name}": targets[:, index] for index, name in enumerate(classes)}
        return labels | {f"score_{name}": outputs[:, index] for index, name in enumerate(classes)}

    def from_columns(self, table: pa.Table, classes: Sequence[str]) -> tuple[Targets, Outputs]:
        labels = np.stack([table[f"label_{name}"].to_numpy() for name in classes], axis=1)
        return labels, np.stack([table[f"score_{name}"].to_numpy() for name in classes], axis=1)

    def check_pooling(self, unit: str, pooling: str) -> None:
        """The largest score is the same image's on any scale, but the order of means depends on the scale."""
        if pooling != "max":
            raise InputError(
                f"These scores are no probabilities, so their mean says nothing. Take the largest: "
                f"--per {unit}:max. {_IF_LOGITS}"
            )

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> FindingsSample:
        """The metrics take values from 0 to 1. The scores' ranks are such, with the same order and ties."""
        ranks = np.column_stack([np.unique(scores, return_inverse=True)[1] for scores in outputs.T])
        return super().sample(targets, ranks / ranks.max(axis=0).clip(1), classes, groups, bins)

    def headlines(self, ordinal: bool) -> Headlines:
        both = ("auroc", "average_precision")
        return Headlines(
            agreement="auroc",
            calibration=None,
            loss="average_precision",
            tabled=both,
            compared=both,
            printed=both,
            pair=both,
        )

    def decisions(self, sample: FindingsSample) -> Targets:
        """There are none, for want of a threshold."""
        return np.zeros((len(sample.groups), 0))

    def collapse(self, sample: FindingsSample) -> str | None:
        return "the same scores for every image" if super().collapse(sample) else None

    def curves(self, sample: FindingsSample) -> Curves:
        """Empty ones: a reliability diagram needs probabilities."""
        return Curves.from_sums([[], [], []], [], None)
