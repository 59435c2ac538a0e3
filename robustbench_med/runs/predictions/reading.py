"""Reads predictions files: `label`, `prob_<class>` or `logit_<class>`, and optional columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from robustbench_med.core import tables
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.caveats import TRAINING_IMAGES, caveat
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.places import without_shared_folders
from robustbench_med.data.spec import Blank
from robustbench_med.data.tables.findings import marks_in, settled_blank
from robustbench_med.formats.run import Cell, Slot
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.metrics.probabilities import improper_rows, softmax
from robustbench_med.runs.predictions.identities import (
    check_same_order,
    group_columns,
    groups_of,
    row_orders,
    with_id,
)
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL, Task

_SCORE_COLUMN = re.compile(r"(prob|logit)[_ ](.+)", re.IGNORECASE)
_LABEL_COLUMN = re.compile(r"label[_ ](.+)", re.IGNORECASE)
_BARE_SCORE = re.compile(r"(prob|logit)(?:ability)?()", re.IGNORECASE)
_SLOT_COLUMNS = ("model", "seed", "corruption", "severity")
_NO_LOGITS = "The logits in {} look like probabilities. If they are, name the columns prob_<class>."
_FEWEST_TO_TELL = 20  # different values, for logits to be told from probabilities by their range


@dataclass(frozen=True)
class FileOptions:
    """What a user says of a predictions file."""

    ordinal: bool = False  # its classes are grades, in the order of its columns
    group_column: str | None = None
    blank: Blank | None = None

    def __post_init__(self) -> None:
        if self.blank not in (None, *get_args(Blank)):
            raise unknown("meaning of a blank", str(self.blank), get_args(Blank))


NOTHING_SAID = FileOptions()


def read_predictions(
    path: Path, options: FileOptions = NOTHING_SAID, *, need_labels: bool = True, task: Task = DEFAULT_TASK
) -> list[Cell]:
    """A cell per model, seed, corruption and severity, in the file's order. Labels that it lacks are −1.

    It is of findings if it has label_<class> in place of `label`, or else if `task` says so.
    """

    def is_header(cells: Sequence[str]) -> bool:
        has_labels = "label" in cells or any(map(_LABEL_COLUMN.fullmatch, cells))
        return "label" in cells or (
            (has_labels or not need_labels) and any(map(_SCORE_COLUMN.fullmatch, cells))
        )

    table = tables.read_table(path, is_header)
    marks = {match[1].casefold(): name for name in table.columns if (match := _LABEL_COLUMN.fullmatch(name))}
    task = MULTI_LABEL if marks and "label" not in map(tables.column_key, table.columns) else task
    table = _with_both_classes(table, path) if task.exclusive else table
    scores = {name: match for name in table.columns if (match := _SCORE_COLUMN.fullmatch(name))}
    own = {*scores, *(() if task.exclusive else marks.values())}
    table = table.rename(columns=lambda name: name if name in own else tables.column_key(name))
    kinds = {match[1].lower() for match in scores.values()}
    if len(kinds) != 1 or (task.exclusive and ((need_labels and "label" not in table) or len(scores) < 2)):
        raise InputError(
            f"{path} needs a `label` column and one column per class, either all prob_<class> or all "
            f"logit_<class> (for two classes, one will do). It has: {listing(table.columns, 20)}."
        )
    if "split" in table and table["split"].str.lower().nunique() > 1:
        raise InputError(f"{path} mixes the splits {listing(table['split'].unique())}. Keep the rows of one.")
    if "split" in table and table["split"].iloc[0].lower() in ("train", "training"):
        caveat(TRAINING_IMAGES)
    table = with_id(table)
    for column in ("label", "id", "model", "corruption"):
        if column in table and (empty := table.index[table[column] == ""].tolist()):
            raise InputError(
                f"{path}: '{column}' is empty in row {listing(empty)}. Fill or delete those rows."
            )
    classes = tuple(match[2] for match in scores.values())
    numbers = np.stack([tables.numbers(table[name], path) for name in scores], axis=1)
    if task.exclusive:
        labels, probabilities = _of_classes(table, classes, numbers, kinds, path)
    else:
        if kinds == {"logit"}:
            _check_are_logits(numbers, path)
        risks = expit(numbers) if kinds == {"logit"} else numbers
        labels, probabilities = _of_findings(table, classes, marks, risks, options.blank, path)
    others = [name for name in table.columns if name not in (*own, *_SLOT_COLUMNS, "id", "label")]
    slots, cells = list(_slots(table, path)), []
    first_cell = table.iloc[slots[0][1]][[*others, *(["label"] if "label" in table else [])]]
    of_groups = group_columns(table, first_cell, options.group_column, path)
    for slot, rows in slots:
        part = table.iloc[rows]
        ids = part["id"].tolist() if "id" in table else [str(number) for number in range(len(rows))]
        if repeats := part.index[pd.Series(ids).duplicated(keep=False)].tolist():
            raise InputError(
                f"{path} has the same id in rows {listing(repeats)}, for {slot}. Keep one row per image, "
                f"or tell the rows apart with the columns {listing(_SLOT_COLUMNS)}."
            )
        further = {name: dict(zip(ids, part[name], strict=True)) for name in others}
        cell = Cell(
            slot, classes, ids, groups_of(part[of_groups], ids), labels[rows], probabilities[rows], task=task
        )
        cells.append(replace(cell, attributes=further))
    check_same_order(map(row_orders, cells), str(path))
    return cells


def _of_classes(
    table: pd.DataFrame, classes: tuple[str, ...], numbers: Floats, kinds: set[str], path: Path
) -> tuple[Indices, Floats]:
    probabilities = _softmax(numbers, path) if kinds == {"logit"} else numbers
    if len(bad := improper_rows(probabilities)):
        raise InputError(
            f"{path}: row {listing(table.index[bad])} is not probabilities from 0 to 1 that sum to 1: "
            f"{numbers[bad[0]].tolist()}. Keep three decimals or more, and name logits logit_<class>."
        )
    labels = _label_indices(table["label"], classes, path) if "label" in table else np.full(len(table), -1)
    if "label" in table:
        _say_if_ruled_out(probabilities[np.arange(len(labels)), labels], path)
    return labels, probabilities


def _say_if_ruled_out(of_true_labels: Floats, path: Path) -> None:
    if count := int((of_true_labels == 0).sum()):
        caveat(
            f"{path.name} gives {count:,} true labels a probability of exactly 0, which NLL counts as 36 "
            "each.",
            "If that is rounding, save the logits, or more digits.",
        )


def _of_findings(
    table: pd.DataFrame,
    classes: Sequence[str],
    columns: Mapping[str, str],
    probabilities: Floats,
    blank: Blank | None,
    path: Path,
) -> tuple[Indices, Floats]:
    """`columns` names those of the labels, by finding."""
    if len(bad := table.index[np.flatnonzero(~((probabilities >= 0) & (probabilities <= 1)).all(axis=1))]):
        raise InputError(
            f"{path}: row {listing(bad)} is not probabilities from 0 to 1. Name logits logit_<class>."
        )
    if not columns:
        return np.full(probabilities.shape, UNKNOWN), probabilities
    if unpaired := sorted(columns.keys() ^ {name.casefold() for name in classes}):
        raise InputError(
            f"{path} needs both label_<class> and prob_<class> for {listing(unpaired)}. Add or remove those."
        )
    texts = table[[columns[name.casefold()] for name in classes]]
    if len(bad := table.index[(labels := texts.apply(marks_in)).isna().any(axis=1)]):
        raise InputError(f"{path}: a label in row {listing(bad)} is not 1, 0, -1 or blank.")
    if settled_blank(texts.set_axis(list(classes), axis=1), classes, blank, path) == "unknown":
        labels = labels.mask(texts == "", UNKNOWN)
    marks = labels.to_numpy(np.int64)
    _say_if_ruled_out(np.where(marks == 1, probabilities, 1 - probabilities)[marks != UNKNOWN], path)
    return marks, probabilities


def _with_both_classes(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Give a file with one probability or logit, which is that of one of two classes, the other's column."""
    found = [match for name in table.columns if (match := _SCORE_COLUMN.fullmatch(name))]
    found = found or [match for name in table.columns if (match := _BARE_SCORE.fullmatch(name))]
    column = next((name for name in table.columns if tables.column_key(name) == "label"), None)
    if len(found) != 1 or column is None:
        return table
    name, kind, positive = found[0][0], found[0][1].lower(), found[0][2] or "1"
    labels = {
        tables.plain_integer(each).casefold(): tables.plain_integer(each) for each in table[column] if each
    }
    if labels.keys() <= {"0", "1"}:
        others = [{"0": "1", "1": "0"}.get(positive, f"not {positive}")]
    elif positive.casefold() in labels or len(labels) == 1:
        others = [label for key, label in labels.items() if key != positive.casefold()]
    else:
        others = []
    if len(others) != 1:
        raise InputError(
            f"{path} has the one column {name}, but the labels {listing(labels.values())}. Give two classes, "
            f"and name the column after the one that it is for, as in: {kind}_{max(labels.values())}"
        )
    by_number = ", which the label 1 means," if "1" in labels and not positive.isdecimal() else ""
    note(f"{name} is taken for the class '{positive}'{by_number} against '{others[0]}'.")
    values = tables.numbers(table[name], path)
    if kind == "logit":
        _check_are_logits(values, path)
    both = {
        f"{kind}_{others[0]}": 1 - values if kind == "prob" else 0 * np.sign(values),
        f"{kind}_{positive}": values,
    }
    texts = {key: list(map(repr, both[key].tolist())) for key in (sorted(both) if positive == "0" else both)}
    return table.drop(columns=name).assign(**texts)


def _check_are_logits(values: Floats, path: Path) -> None:
    """Refuse logits of sigmoids that all lie from 0 to 1: such a model would say yes to every image."""
    if len(np.unique(values)) >= _FEWEST_TO_TELL and values.min() >= 0 and values.max() <= 1:
        raise InputError(_NO_LOGITS.format(path))


def _softmax(logits: NDArray[np.float64], path: Path) -> NDArray[np.float64]:
    if not len(improper_rows(logits)):
        raise InputError(_NO_LOGITS.format(path))
    with np.errstate(invalid="ignore"):  # an infinite logit gives NaN, which the caller refuses by row
        return softmax(logits)


def _label_indices(column: "pd.Series[str]", classes: Sequence[str], path: Path) -> NDArray[np.int64]:
    """A label is a class's name or, failing that, its index."""
    by_name = {tables.plain_integer(name).casefold(): index for index, name in enumerate(classes)}
    by_index = {str(index): index for index in range(len(classes))}
    keys = {text: tables.plain_integer(text).casefold() for text in column.unique()}
    known = by_index | by_name
    if strangers := [text for text, key in keys.items() if key not in known]:
        raise InputError(
            f"{path}, row {column.index[column == strangers[0]][0]}: the label '{strangers[0]}' is neither "
            f"one of the classes ({listing(classes)}) nor an index from 0 to {len(classes) - 1}."
        )
    if not set(keys.values()) <= set(by_name):
        if set(keys.values()) <= set(by_index):
            known = by_index  # with classes 1, 2, 3, a label 0 shows that 1 and 2 are indices too
        elif any(by_name.get(key, index) != index for key, index in by_index.items()):
            raise InputError(
                f"{path} mixes class names and indices, which mean different things for the classes "
                f"{listing(classes)}. Its labels are {listing(sorted(keys))}. Use names throughout."
            )
    return column.map({text: known[key] for text, key in keys.items()}).to_numpy(np.int64)


def _slots(table: pd.DataFrame, path: Path) -> Iterator[tuple[Slot, NDArray[np.intp]]]:
    """Each slot with the positions of its rows."""
    defaults = {"model": path.stem, "seed": "", "corruption": "clean", "severity": ""}
    frame = pd.DataFrame({name: table.get(name, defaults[name]) for name in defaults}, table.index)
    frame["model"] = without_shared_folders(frame["model"].tolist())
    frame["corruption"] = frame["corruption"].mask(frame["corruption"].str.lower() == "clean", "clean")
    for name in ("model", "corruption"):
        if twins := tables.lookalikes(frame[name].unique()):
            raise InputError(f"{path} spells one {name} in several ways: {listing(twins)}. Keep one.")
    unrated = frame["severity"] == ""
    for name in ("seed", "severity"):
        frame[name] = tables.numbers(frame[name].replace("", "-inf" if name == "seed" else "0"), path)
    for _, part in frame.groupby(list(_SLOT_COLUMNS), sort=False):
        model, seed, corruption, severity = part.iloc[0]
        if not (seed.is_integer() or seed == -np.inf) or not 0 <= severity < np.inf:
            raise InputError(
                f"{path}, row {part.index[0]}: a seed is an integer, and a severity is 0 or more."
            )
        if corruption == "clean" and severity:
            raise InputError(f"{path}, row {part.index[0]}: severity {severity:g} needs a `corruption`.")
        if corruption != "clean" and not severity and not unrated[part.index[0]]:
            raise InputError(
                f"{path}, row {part.index[0]}: at severity 0, call it `clean`, not '{corruption}'."
            )
        slot = Slot(
            model=model,
            seed=int(seed) if seed.is_integer() else None,
            corruption=corruption,
            severity=Condition.of(corruption, severity).severity,
        )
        yield slot, table.index.get_indexer(part.index)
