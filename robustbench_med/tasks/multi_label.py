"""The task in which each image has any number of findings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from robustbench_med.metrics.confidence import equal_width_bins
from robustbench_med.metrics.curves import Curves
from robustbench_med.metrics.multi_label import UNKNOWN, FindingsSample
from robustbench_med.metrics.naming import better_naming
from robustbench_med.metrics.sample import checked_bins, group_numbers
from robustbench_med.tasks.task import Headlines, Outputs, Targets, Task

if TYPE_CHECKING:
    from torch import Tensor, nn

_CONSTANT = 0.01  # the range of probabilities that say the same of every image


NOT_LABELLED = -2  # the mark of a blank that means unknown, which --uncertain has no say in
_PREFIXES = {1: "", UNKNOWN: "?", NOT_LABELLED: "??"}


def joined_label(marks: Iterable[tuple[str, int]]) -> str:
    """Findings with their marks of 1, 0, −1 or `NOT_LABELLED` as one label, such as `Edema|?Mass`."""
    return "|".join(sorted({f"{_PREFIXES[mark]}{name}" for name, mark in marks if mark}))


def marks_of(label: str) -> dict[str, int]:
    """The findings in a label that are not absent, with their marks. Being present goes first."""
    marks: dict[str, int] = {}
    for part in filter(None, label.split("|")):
        mark = min(mark for mark, prefix in _PREFIXES.items() if part.startswith(prefix))
        name = part.removeprefix(_PREFIXES[mark])
        marks[name] = max(mark, marks.get(name, mark))
    return marks


class MultiLabel(Task):
    """A target has 1, 0 or −1 for each finding, and an output a probability. −1 counts nowhere."""

    name = "multi-label"
    exclusive = False

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Targets:
        marks = {
            label: {name.casefold(): mark for name, mark in marks_of(label).items()} for label in set(labels)
        }
        rows = {label: [own.get(name.casefold(), 0) for name in classes] for label, own in marks.items()}
        return np.array([rows[label] for label in labels], dtype=np.int64)

    def activate(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def loss(self) -> "nn.Module":
        from robustbench_med.tasks.losses import KnownLabelsLoss  # it loads torch

        return KnownLabelsLoss()

    def to_columns(self, targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Mapping[str, Any]:
        kinds = {"label": targets, "prob": outputs}
        return {
            f"{kind}_{name}": own[:, index]
            for kind, own in kinds.items()
            for index, name in enumerate(classes)
        }

    def from_columns(self, table: pa.Table, classes: Sequence[str]) -> tuple[Targets, Outputs]:
        labels, probabilities = (
            np.stack([table[f"{kind}_{name}"].to_numpy() for name in classes], axis=1)
            for kind in ("label", "prob")
        )
        return labels, probabilities

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> FindingsSample:
        return FindingsSample(
            outputs.astype(np.float64), targets, tuple(classes), group_numbers(groups), checked_bins(bins)
        )

    def headlines(self, ordinal: bool) -> Headlines:
        tabled = ("auroc", "average_precision", "ece")
        return Headlines(
            agreement="auroc",
            calibration="ece",
            loss="nll",
            tabled=tabled,
            compared=(*tabled, "nll"),
            printed=(*tabled, "nll"),
            chance=0.5,
            unit="labels",
            risk_of="a finding",
        )

    def decisions(self, sample: FindingsSample) -> Targets:
        return np.asarray(sample.probabilities > 0.5)

    def collapse(self, sample: FindingsSample) -> str | None:
        is_constant = np.ptp(sample.probabilities, axis=0).max() < _CONSTANT and sample.groups_by_class.any()
        return "the same probabilities for every image" if is_constant else None

    def groups_found(self, sample: FindingsSample) -> dict[str, int]:
        return {}

    def better_naming(self, sample: FindingsSample) -> dict[str, str]:
        return better_naming(sample.probabilities, sample.labels == 1, sample.classes, sample.groups)

    def curves(self, sample: FindingsSample) -> Curves:
        """The reliability of all the findings' probabilities together."""
        stated, happened = sample.probabilities[sample.known], sample.labels[sample.known]
        bins = equal_width_bins(stated, sample.bins)
        return Curves.from_sums(
            [np.bincount(bins, each, sample.bins).tolist() for each in (None, stated, happened)], [], None
        )
