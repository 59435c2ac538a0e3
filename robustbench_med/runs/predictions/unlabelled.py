"""Reads a predictions file that needs no labels, since a reference says what its classes and task are."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.formats.run import Cell
from robustbench_med.options.files import FileOptions
from robustbench_med.runs.predictions.forms import Encoded, encode
from robustbench_med.runs.predictions.label_columns import LABEL_COLUMN, Labels
from robustbench_med.runs.predictions.reading import cells_of, is_header
from robustbench_med.runs.predictions.score_columns import (
    UNNAMED,
    Scores,
    column_named,
    read_scores,
    usual_score_columns,
)
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL, RANKING, Task

_BEYOND_PROBABILITIES = 1.01  # however they were rounded


def read_unlabelled(
    path: Path, options: FileOptions, task: Task, classes: tuple[str, ...], model: str
) -> list[Cell]:
    """A cell per model and condition, with these classes in this order. Any labels are not read, and are −1.

    Args:
        path: a CSV, Excel or Parquet file.
        options: what the user says of it.
        task: of the model that made it.
        classes: that model's. The file's columns are matched to them by name.
        model: the model's name in a file that has no `model` column.
    """
    table = tables.read_table(path, lambda cells: is_header(cells, options, need_labels=False))
    id_column = column_named(table, options.id_column, path, "--id-column") if options.id_column else ""
    known = set(map(tables.column_key, classes))
    score_columns = list(options.score_column)
    if options.labels and not score_columns and not usual_score_columns(table.columns):
        score_columns = [name for name in table.columns if tables.column_key(name) in known]
    scores = read_scores(table, score_columns, known, path)
    encoded = _encoded(scores, options, task, classes, path)
    others = table.drop(columns=[*scores.columns, *_label_columns(table, options)])
    others = others.rename(columns=tables.column_key)
    others = others if "model" in others else others.assign(model=model)
    return cells_of(others, encoded, Labels(path), tables.column_key(id_column) or None, options, path)


def _label_columns(table: pd.DataFrame, options: FileOptions) -> list[str]:
    stated = options.label_column or ""
    keys = {"label", *map(tables.column_key, [stated, *stated.split(",")])}
    return [name for name in table.columns if tables.column_key(name) in keys or LABEL_COLUMN.fullmatch(name)]


def _encoded(
    scores: Scores, options: FileOptions, task: Task, classes: tuple[str, ...], path: Path
) -> Encoded:
    """The outputs as the task has them, with a column for each of the classes."""
    if scores.classes == (UNNAMED,):  # as `score` takes it where the labels are 0 and 1
        scores = replace(scores, classes=classes if len(classes) == 1 else ("1",))
    wanted, found = ([_key(name) for name in names] for names in (classes, scores.classes))
    has_one_class_each = task is DEFAULT_TASK
    is_one_of_two = has_one_class_each and len(wanted) == 2 and len(found) == 1 and found[0] in wanted
    further = [name for name in scores.classes if _key(name) not in wanted]
    if not is_one_of_two:
        if not set(wanted) <= set(found) or (further and has_one_class_each):
            raise _class_mismatch(scores, classes, path)
        if further:
            note(f"The reference lacks {listing(further)} of {path}, which are left out.")
        scores = scores.only([found.index(key) for key in wanted])

    options = options.replace(outputs="scores") if task is RANKING else options
    read_as = DEFAULT_TASK if has_one_class_each and not is_one_of_two else MULTI_LABEL
    if task is not RANKING and options.outputs is None:
        _refuse_percentages(scores, path)
    encoded = encode(Labels(path), scores, options, path, otherwise=read_as)
    if encoded.task is RANKING and task is not RANKING:
        kind = "probabilities" if 0 <= scores.values.min() <= scores.values.max() <= 1 else "logits"
        raise InputError(
            f"The reference has probabilities, but {path} has other scores. If they are {kind}, say so: "
            f"--outputs {kind}"
        )
    outputs, targets = encoded.outputs, encoded.targets
    if is_one_of_two:
        outputs = np.where(np.array(wanted) == found[0], outputs, 1 - outputs)
        targets = targets[:, 0]
    return Encoded(task, classes, targets, outputs)


def _refuse_percentages(scores: Scores, path: Path) -> None:
    """Stop at outputs from 0 to 100, which would raise a false alarm if they were read as logits."""
    lowest, highest = scores.values.min(), scores.values.max()
    if scores.kind != "logits" and lowest >= 0 and _BEYOND_PROBABILITIES < highest <= 100:
        raise InputError(
            f"The reference has probabilities, but the outputs in {path} run from {lowest:g} to {highest:g}. "
            "If they are percentages, divide them by 100."
        )


def _key(class_name: str) -> str:
    """The form in which two files' names of a class are compared."""
    is_negative_number = class_name.startswith("-")
    return class_name if is_negative_number else tables.column_key(tables.plain_integer(class_name))


def _class_mismatch(scores: Scores, classes: Sequence[str], path: Path) -> InputError:
    is_lone = len(scores.columns) == 1  # an example with the wrong one of two classes would be copied
    example = f"CLASS={scores.columns[0]}" if is_lone else ",".join(f"{name}=NAME" for name in classes)
    return InputError(
        f"Class mismatch: the reference has the classes {listing(classes)}, but {path} has the columns "
        f"{listing(scores.columns)}. Each class needs a column, though for two classes one will do. Say "
        f"which column is for which: --score-column {shlex.quote(example)}"
    )
