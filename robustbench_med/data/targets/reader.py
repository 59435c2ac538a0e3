"""What differs between tasks in how data is read. The rest of the package calls these methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pandas as pd

from robustbench_med.core.errors import InputError
from robustbench_med.core.tables import column_key
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.layouts.audit_table import SavedFiles
from robustbench_med.data.masks.fitted import Masks
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables import columns
from robustbench_med.data.tables.readers import Opinions
from robustbench_med.options.data import Consensus
from robustbench_med.tasks.task import Targets, Task

if TYPE_CHECKING:
    from robustbench_med.data.dataset import Dataset


class LabelTable(NamedTuple):
    """A label table in which one column at most holds the labels."""

    rows: pd.DataFrame  # under its columns' keys
    joined: Sequence[str] = ()  # the columns of 0 and 1 that were made into the column `label`

    @classmethod
    def of(cls, table: pd.DataFrame, joined: Sequence[str] = ()) -> "LabelTable":
        return cls(table.rename(columns=column_key), joined)


@dataclass(frozen=True)
class Encoded:
    """A dataset's targets, as a model is trained and scored against them."""

    classes: tuple[str, ...]
    targets: Targets  # a row for each image
    ordinal: bool = False
    masks: Masks | None = None
    problems: Mapping[int, str] = field(default_factory=dict)  # why a row has no target


class TargetReader(ABC):
    """Reads one task's targets. The methods stand in the order in which they are called."""

    task: ClassVar[Task]
    needs_every_label: ClassVar[bool] = False  # an empty cell among a table's labels is a fault
    labels_are_targets: ClassVar[bool] = True  # or else they only stratify the split

    def read_table(self, path: Path, spec: Reading) -> LabelTable:
        """Read a label table's file."""
        return self.label_table(columns.read_as_written(path, spec), path, spec)

    def label_table(self, table: pd.DataFrame, path: Path, spec: Reading) -> LabelTable:
        """Make one column of labels that are spread over several. `path` names the table in messages."""
        return LabelTable.of(table)

    def label_column(self, table: LabelTable, path: Path, spec: Reading) -> str | None:
        """The key of the column of labels; None if the task can do without."""
        return "label" if table.joined else columns.label_column(table.rows, path, spec)

    def mask_column(self, table: LabelTable, spec: Reading) -> str | None:
        """The key of the column that names each image's mask, if there is one."""
        return None

    def declared_classes(self, table: LabelTable) -> tuple[str, ...] | None:
        """The classes in their order, if the table's columns set that."""
        return None

    def may_be_image(self, path: str) -> bool:
        """Whether a table's id may stand for this file."""
        return True

    def tidy_labels(self, labels: Sequence[str], table: LabelTable) -> list[str]:
        """A table's labels in the form that `consensus` takes."""
        return list(labels)

    def consensus(self, opinions: Opinions, rule: Consensus, spec: Reading) -> str | None:
        """One label for an image whose rows differ; None leaves the image out.

        Args:
            opinions: for each reader, the labels in that reader's rows.
            rule: how many of the readers must give a label.
            spec: its `consensus` is None if the rule is only the default, which settles no tie.
        """
        raise InputError(f"The labels differ, and a {self.task.name} has no consensus. Make the rows agree.")

    @abstractmethod
    def relabel(self, source: Source, spec: Reading, of_model: ModelClasses | None) -> Source:
        """A layout's source as data of this task, with its labels under --map-labels."""

    def strata(self, as_read: Source, relabelled: Source) -> Sequence[str]:
        """What the split is stratified by. These are the labels before any map, so a map moves no image."""
        return relabelled.labels if as_read.joined_findings() else as_read.labels

    @abstractmethod
    def encode(self, source: Source, fit: Fit, spec: Reading, of_model: ModelClasses | None) -> Encoded:
        """Settle the classes of a relabelled source, and give each image's target."""

    def target_keys(self, data: "Dataset") -> Sequence[str]:
        """A text for each image, which is equal for equal targets."""
        return data.label_texts

    def audit(self, data: "Dataset") -> dict[str, list[str]]:
        """What `audit` finds beyond what it finds for every task: lists of image ids, by their JSON key."""
        return {}

    @abstractmethod
    def as_columns(self, data: "Dataset", write_path: SavedFiles) -> Mapping[str, Any]:
        """The columns of a label table from which these targets would be read again."""

    def _refuse_grades(self, spec: Reading) -> None:
        if spec.ordinal or spec.grades:
            raise InputError(f"A {self.task.name} task has no grades. Leave out --ordinal and --grades.")
