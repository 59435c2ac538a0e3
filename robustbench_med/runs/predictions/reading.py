"""Reads predictions files: `label`, `prob_<class>` or `logit_<class>`, and optional columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robustbench_med.core import tables
from robustbench_med.core.caveats import TRAINING_IMAGES, caveat
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.groups import lesions_and_patients
from robustbench_med.core.places import without_shared_folders
from robustbench_med.formats.run import Cell, Slot, known_units
from robustbench_med.options.data import FileOptions
from robustbench_med.runs.predictions.forms import LABEL_COLUMN, SCORE_COLUMN, Scores, form_of, score_columns
from robustbench_med.runs.predictions.identities import (
    check_same_order,
    group_columns,
    groups_of,
    row_orders,
    with_id,
)
from robustbench_med.tasks import DEFAULT_TASK, Task

_SLOT_COLUMNS = ("model", "seed", "corruption", "severity")
_NO_SEED = -np.inf


_NOTHING_SAID = FileOptions()


def read_predictions(
    path: Path, options: FileOptions = _NOTHING_SAID, *, need_labels: bool = True, task: Task = DEFAULT_TASK
) -> list[Cell]:
    """A cell per model, seed, corruption and severity, in the file's order.

    Args:
        path: a CSV, Excel or Parquet file.
        options: what the user says of it.
        need_labels: refuse a file without labels. If not, those that it lacks are −1.
        task: what the file is of, unless its columns of labels show that it is of findings.
    """
    table = tables.read_table(path, lambda cells: _is_header(cells, need_labels))
    form = form_of(table, otherwise=task)
    table = form.completed(table, path)
    scored = score_columns(table)
    named_after_classes = {*(match.string for match in scored), *form.label_columns(table)}
    table = table.rename(
        columns=lambda name: name if name in named_after_classes else tables.column_key(name)
    )
    kinds = {match["kind"].lower() for match in scored}
    if len(kinds) != 1 or not form.has_enough(table, len(scored), need_labels):
        raise InputError(
            f"{path} needs a `label` column and one column per class, either all prob_<class> or all "
            f"logit_<class> (for two classes, one will do). It has: {listing(table.columns, 20)}."
        )
    _check_split(table, path)
    table = with_id(table)
    for column in ("label", "id", "model", "corruption"):
        if column in table:
            tables.check_filled(table, column, path)
    scores = Scores(
        classes=tuple(match["name"] for match in scored),
        values=np.stack([tables.numbers(table[match.string], path) for match in scored], axis=1),
        are_logits=kinds == {"logit"},
    )
    labels, probabilities = form.read(table, scores, options.blank, path)

    further = [
        key for key in table.columns if key not in (*named_after_classes, *_SLOT_COLUMNS, "id", "label")
    ]
    rows_by_slot = list(_slots(table, path))
    _, first_rows = rows_by_slot[0]
    of_groups = group_columns(
        table, table.iloc[first_rows].filter([*further, "label"]), options.group_column, path
    )
    cells = []
    for slot, rows in rows_by_slot:
        part = table.iloc[rows]
        ids = _ids_of_cell(part, slot, path)
        groups = groups_of(part[of_groups], ids)
        cell = Cell(slot, scores.classes, ids, groups, labels[rows], probabilities[rows], task=form.task)
        attributes = {key: dict(zip(ids, part[key], strict=True)) for key in further}
        units = known_units(*lesions_and_patients({key: part[key].tolist() for key in of_groups}, len(ids)))
        cells.append(replace(cell, attributes=attributes, units=units))
    check_same_order(map(row_orders, cells), str(path))
    return cells


def _is_header(cells: Sequence[str], need_labels: bool) -> bool:
    has_scores, has_findings = (
        any(map(SCORE_COLUMN.fullmatch, cells)),
        any(map(LABEL_COLUMN.fullmatch, cells)),
    )
    return "label" in cells or (has_scores and (has_findings or not need_labels))


def _check_split(table: pd.DataFrame, path: Path) -> None:
    """A file must be of one split, and gets a caveat if that is the training split."""
    if "split" not in table:
        return
    splits = set(table["split"].str.lower())
    if len(splits) > 1:
        raise InputError(f"{path} mixes the splits {listing(table['split'].unique())}. Keep the rows of one.")
    if splits <= {"train", "training"}:
        caveat(TRAINING_IMAGES)


def _ids_of_cell(part: pd.DataFrame, slot: Slot, path: Path) -> list[str]:
    """The ids in one slot's rows or, in a file without ids, those rows' numbers from 0."""
    if "id" not in part:
        return [str(number) for number in range(len(part))]
    repeating_rows = part.index[part["id"].duplicated(keep=False)].tolist()
    if repeating_rows:
        raise InputError(
            f"{path} has the same id in rows {listing(repeating_rows)}, for {slot}. Keep one row per image, "
            f"or tell the rows apart with the columns {listing(_SLOT_COLUMNS)}."
        )
    return part["id"].tolist()


def _slots(table: pd.DataFrame, path: Path) -> Iterator[tuple[Slot, NDArray[np.intp]]]:
    """Each slot with the positions of its rows."""
    defaults = {"model": path.stem, "seed": "", "corruption": "clean", "severity": ""}
    frame = pd.DataFrame({name: table.get(name, defaults[name]) for name in defaults}, table.index)
    frame["model"] = without_shared_folders(frame["model"].tolist())
    frame["corruption"] = frame["corruption"].mask(frame["corruption"].str.lower() == "clean", "clean")
    for name in ("model", "corruption"):
        twins = tables.lookalikes(frame[name].unique())
        if twins:
            raise InputError(f"{path} spells one {name} in several ways: {listing(twins)}. Keep one.")
    states_severity = frame["severity"] != ""
    frame["seed"] = tables.numbers(frame["seed"].replace("", str(_NO_SEED)), path)
    frame["severity"] = tables.numbers(frame["severity"].replace("", "0"), path)
    for _, part in frame.groupby(list(_SLOT_COLUMNS), sort=False):
        model, seed, corruption, severity = part.iloc[0]
        row = part.index[0]
        if not (seed.is_integer() or seed == _NO_SEED) or not 0 <= severity < np.inf:
            raise InputError(f"{path}, row {row}: a seed is an integer, and a severity is 0 or more.")
        if corruption == "clean" and severity:
            raise InputError(f"{path}, row {row}: severity {severity:g} needs a `corruption`.")
        if corruption != "clean" and not severity and states_severity[row]:
            raise InputError(f"{path}, row {row}: at severity 0, call it `clean`, not '{corruption}'.")
        slot = Slot(
            model=model,
            seed=None if seed == _NO_SEED else int(seed),
            corruption=corruption,
            severity=Condition.of(corruption, severity).severity,
        )
        yield slot, table.index.get_indexer(part.index)
