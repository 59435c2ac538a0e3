"""Checks that a model predicts here what it predicts in its owner's own loop."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.classes import same_classes
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.storage import Record
from robustbench_med.core.tables import NO_GROUPS
from robustbench_med.formats.run import Cell, ModelRecord, with_seed
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.options.data import FileOptions
from robustbench_med.options.inference import InferenceSettings
from robustbench_med.runs.predictions.matching import differing_rows, matched_rows
from robustbench_med.runs.predictions.reading import read_predictions
from robustbench_med.tasks import Task

_ROUNDING = 1e-3  # a predictions file may have as few as three decimals
ModelKey = tuple[str, int | None]


class Agreement(Record):
    """How one model's clean predictions compare with the user's. The names are keys of --json."""

    checked: int  # images that both have
    largest_difference: float  # in any probability
    changed_decisions: int


@dataclass(frozen=True)
class _File:
    path: Path
    cell: Cell
    changes: tuple[str, ...] = ()  # what is done to the model here, which its owner's loop may not do


class OwnPredictions:
    """The user's clean predictions for each model. Making it refuses files that cannot be checked against."""

    def __init__(
        self,
        paths: Sequence[Path],
        models: Sequence[ModelRecord],
        ids: Sequence[str],
        classes: Sequence[str],
        task: Task,
    ) -> None:
        files = [_File(p, cell) for p in paths for cell in _read(p, task) if cell.slot.condition.is_clean]
        in_order = len(paths) == len(files) == len(models)
        self._files = {
            (model.name, model.seed): _with_class_names(
                files[place] if in_order else _file_of(model, files, paths), model, classes
            )
            for place, model in enumerate(models)
        }
        self._rows = {
            key: matched_rows(ids, each.cell, classes, each.path) for key, each in self._files.items()
        }

    def check(self, cell: Cell) -> Agreement:
        """Compare a model's clean cell with its file. A mismatch is an error."""
        key = cell.slot.model, cell.slot.seed
        return _compare(cell, self._files[key], self._rows[key])


def _read(path: Path, task: Task) -> list[Cell]:
    """Only the file's probabilities count, so nothing is asked of its patients or blanks."""
    with collected_caveats(), quietly():
        return read_predictions(
            path, FileOptions(group_column=NO_GROUPS, blank="unknown"), need_labels=False, task=task
        )


def _file_of(model: ModelRecord, files: Sequence[_File], paths: Sequence[Path]) -> _File:
    """The predictions with the model's name and seed or, failing that, the only ones with its seed."""
    seeded = [each for each in files if model.seed is not None and each.cell.slot.seed == model.seed]
    if len(found := [each for each in files if model.owns(each.cell.slot)] or seeded) != 1:
        raise InputError(
            f"Cannot tell which clean predictions in {listing(paths)} are those of "
            f"{with_seed(model.name, model.seed)}. Add the columns `model` and `seed`, or give a file for "
            "each model, in their order: --check-against A --check-against B"
        )
    return found[0]


def _with_class_names(file: _File, model: ModelRecord, classes: Sequence[str]) -> _File:
    """The file for one model. Columns such as prob_0 are its outputs in their order."""
    cell = file.cell
    if cell.classes == tuple(map(str, range(len(classes)))) and not same_classes(cell.classes, classes):
        cell = replace(cell, classes=model.output_classes())
        note(f"The numbered columns of {file.path} are taken for {listing(cell.classes)}.")
    changes = [key for key in InferenceSettings.model_fields if key in model.inference()]
    return _File(file.path, cell, (*changes, *(["calibration"] if model.views else [])))


def _compare(cell: Cell, file: _File, rows: dict[int, int]) -> Agreement:
    ours, theirs = cell.take(list(rows)), file.cell.take(list(rows.values())).in_class_order(cell.classes)
    differences = np.abs(ours.probabilities - theirs.probabilities).max(axis=1)
    first, second = (
        cell.task.decisions(
            cell.task.sample(ours.labels, each.probabilities, cell.classes, ours.groups, DEFAULT_BINS)
        )
        for each in (ours, theirs)
    )
    changed = [ours.ids[row] for row in differing_rows(first, second)]
    name = with_seed(cell.slot.model, cell.slot.seed)
    found = (
        f"the largest difference in a probability is {differences.max():.2g}, and {len(changed):,} of "
        f"{len(rows):,} decisions changed" + (f" ({listing(changed, 5)})" if changed else "")
    )
    if differences.max() > _ROUNDING:
        causes = [
            f"--{option.replace('_', '-')}"
            for option in (*file.changes, "transform", "classes", "weights", "precision")
        ]
        raise InputError(
            f"{name} DOES NOT MATCH {file.path}: {found}. The largest is for "
            f"{ours.ids[differences.argmax()]}. Its figures would be those of another model. Check "
            f"{listing(causes)}."
        )
    stated = np.where((theirs.labels < 0) | (ours.labels < 0), ours.labels, theirs.labels)  # −1 is not known
    if file.cell.labels.max() >= 0 and (
        other := [ours.ids[row] for row in differing_rows(ours.labels, stated)]
    ):
        raise InputError(
            f"{file.path} gives {len(other):,} images another label than the data: {listing(other, 5)}. "
            "Correct the one that is wrong, or check --label-column."
        )
    note(f"{name} matches {file.path}: {found}.")
    if missing := len(cell.ids) - len(rows):
        warn(f"{file.path} lacks {missing:,} of the {len(cell.ids):,} images, which are not checked.")
    return Agreement(checked=len(rows), largest_difference=differences.max(), changed_decisions=len(changed))
