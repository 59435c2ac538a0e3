"""Passes the reference's cases and the new ones through the same views, and keeps what needs no labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.formats.decision import DEFAULT_THRESHOLD
from robustbench_med.formats.run import Cell
from robustbench_med.metrics.multi_label import FindingsSample
from robustbench_med.metrics.sample import DEFAULT_BINS, RiskSample, Sample
from robustbench_med.monitoring.rounding import SharedRounding
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run
from robustbench_med.stats.two_samples import Side
from robustbench_med.views.columns import with_columns
from robustbench_med.views.patients import with_patients_of
from robustbench_med.views.units import with_units


@dataclass(frozen=True)
class Cases:
    """N cases as the device sees them, with K classes or findings. Of two classes, the positive one will do.

    Attributes:
        ids: N, of the images or, if they are pooled, of each unit's first image.
        groups: N, each case's lesion or patient, numbered from 0 without gaps.
        thresholds: by the names of the K classes, the risk at which each is flagged. It is None for a class
            that is predicted where it is the most probable.
        risks: N×K probabilities.
        compared: the same, but rounded as the other side's are.
        flagged: N×K, whether each class is flagged or predicted. None for scores that are no probabilities.
        answered: N flags, if a view leaves some cases unanswered.
        confidence: N, of the predicted class. None for findings, which have no accuracy.
        set_sizes: N, the number of classes in each case's conformal set, if a view makes such sets.
    """

    ids: Sequence[str]
    groups: Indices
    thresholds: Mapping[str, float | None]
    risks: Floats
    compared: Floats
    flagged: Flags | None
    answered: Flags | None
    confidence: Floats | None
    set_sizes: Indices | None

    @property
    def side(self) -> Side:
        """What the test of a shift takes."""
        return Side(self.compared, self.groups)

    def where(self, is_kept: Flags) -> "Cases":
        """Just the cases that N flags pick."""
        _, groups = np.unique(self.groups[is_kept], return_inverse=True)
        return replace(
            self,
            ids=[self.ids[row] for row in np.flatnonzero(is_kept).tolist()],
            groups=groups,
            risks=self.risks[is_kept],
            compared=self.compared[is_kept],
            flagged=None if self.flagged is None else self.flagged[is_kept],
            answered=None if self.answered is None else self.answered[is_kept],
            confidence=None if self.confidence is None else self.confidence[is_kept],
            set_sizes=None if self.set_sizes is None else self.set_sizes[is_kept],
        )

    def with_an_answer(self) -> "Cases":
        """Just the cases that the device answers."""
        return self if self.answered is None else self.where(self.answered)

    def is_decided_like(self, other: "Cases") -> bool:
        """Whether the same cases, under other fits of the views, have the same risks and decisions."""
        return self.thresholds == other.thresholds and all(
            np.array_equal(getattr(self, field), getattr(other, field))
            for field in ("risks", "answered", "set_sizes")
        )


def with_inputs(
    cell: Cell, like: Run, path: Path, unit: str | None, columns: Sequence[str], metadata: Path | None
) -> Cell:
    """The cell as one of the run `like`, with the patients, units and attributes that the views will need.

    Its labels are replaced by zeros, so that no view can drop or refuse a case for its label.

    Args:
        path: where the cell is from, for messages.
        unit: whose images will be pooled, if any.
        columns: the attributes that it must have.
        metadata: a table that may have patients, units and attributes.
    """
    (slot,) = (slot for slot in like.manifest.planned if slot.condition.is_clean)
    blank = replace(cell, slot=slot, labels=np.zeros_like(cell.labels))
    run = Run(path, like.manifest, lambda: iter([blank]), attributes=cell.attributes)
    if metadata:
        run = with_patients_of(metadata, with_columns([run], columns, metadata)[0])
    attributes.chosen(run.attributes, columns, path, "Give the table that has it: --metadata TABLE")
    if unit:
        (run,) = with_units([run], unit, metadata, table_first=True)
    return replace(next(run.cells()), attributes=run.attributes)


def cases_of(cell: Cell, viewed: Run, rounding: SharedRounding | None) -> Cases:
    """A cell's cases under the views that were fitted for a run.

    Args:
        rounding: under which the two sides are compared. It is None for scores that are no probabilities.
    """
    shown = through_views(viewed, cell)
    sample = shown.task.sample(shown.labels, shown.probabilities, shown.classes, shown.groups, DEFAULT_BINS)
    assert isinstance(sample, Sample | FindingsSample)
    compared = shown.probabilities
    if rounding:
        rounded = through_views(viewed, rounding(cell))
        compared = rounded.probabilities.round(12)  # or sums that tie could differ in their last bit

    thresholds: dict[str, float | None] = dict.fromkeys(shown.classes)
    flagged: Flags | None = None
    if isinstance(sample, FindingsSample):
        if rounding:
            thresholds = dict(zip(shown.classes, sample.cuts[0].tolist(), strict=True))  # alike in every row
            flagged = sample.flagged
    elif isinstance(sample, RiskSample):
        thresholds, flagged = {shown.classes[1]: sample.threshold}, sample.flagged[:, None]
    elif positive := _evident_positive(shown.classes):
        thresholds = {positive: DEFAULT_THRESHOLD}
        flagged = shown.probabilities[:, [shown.classes.index(positive)]] >= DEFAULT_THRESHOLD
    else:
        flagged = sample.predicted[:, None] == np.arange(len(shown.classes))
    columns = [shown.classes.index(name) for name in thresholds]
    return Cases(
        ids=shown.ids,
        groups=sample.groups,
        thresholds=thresholds,
        risks=shown.probabilities[:, columns],
        compared=compared[:, columns],
        flagged=flagged,
        answered=shown.answered,
        confidence=sample.confidence if isinstance(sample, Sample) else None,
        set_sizes=None if shown.sets is None else shown.sets.sum(axis=1),
    )


def through_views(viewed: Run, cell: Cell) -> Cell:
    """A cell as the views that were fitted for a run show it."""
    for fit in viewed.fits:
        cell = fit(cell)
    return cell


def _evident_positive(classes: Sequence[str]) -> str | None:
    """The positive one of two classes whose names leave no doubt: 1 beside 0, or `mel` beside `not mel`."""
    for name in classes:
        if set(classes) == {name, "0" if name == "1" else f"not {name}"}:
            return name
    return None
