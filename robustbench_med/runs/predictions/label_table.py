"""--labels TABLE: a second table with the labels, whose rows are joined to the predictions by their ids."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.names import NameIndex, as_path
from robustbench_med.data.tables.marks import marks_in
from robustbench_med.options.files import FileOptions
from robustbench_med.runs.predictions.score_columns import column_named

_ROW_NUMBERS = re.compile(r"unnamed.*|index|idx|row|level_\d+|no\.?|nr\.?|#")  # which any two tables share


class Joined(NamedTuple):
    """A label table, with one row for each row of a predictions file."""

    rows: pd.DataFrame  # without its ids, and under its own row numbers
    id_column: str  # of the predictions file


def join_label_table(predictions: pd.DataFrame, path: Path, options: FileOptions) -> Joined:
    """Find each prediction's row in the table of --labels. A prediction without one is an error."""
    source = options.labels
    assert source is not None
    if source.is_dir():
        raise InputError(f"{source} is a folder, but the labels of {path} are in a table. Check --labels.")
    telling = {*tables.ID_NAMES, "label", *map(tables.column_key, predictions.columns)}
    telling |= {tables.column_key(name) for name in (options.label_column or "").split(",")}
    table = tables.read_table(source, lambda cells: not telling.isdisjoint(cells))
    ours, theirs = _id_columns(predictions, table, path, source, options.id_column)
    tables.check_filled(predictions, ours, path)
    table = table.assign(**{theirs: table[theirs].map(tables.plain_integer)}).drop_duplicates()
    ids = predictions[ours].map(tables.plain_integer)
    id_in_table = _matched_ids(ids.unique().tolist(), table[theirs].unique().tolist(), path, source)

    used = table[table[theirs].isin(list(id_in_table.values()))]
    repeating_rows = used.index[used[theirs].duplicated(keep=False)].tolist()
    if repeating_rows:
        raise InputError(
            f"{source} has differing rows with the same {theirs}: {listing(repeating_rows)}. Keep one for "
            "each image, or name the column that tells them apart: --id-column NAME"
        )
    if len(used) < len(table):
        note(f"{len(table) - len(used):,} rows of {source} have no prediction in {path}, and are left out.")
    positions = pd.Index(used[theirs]).get_indexer(pd.Index(ids.map(id_in_table)))
    return Joined(used.iloc[positions].drop(columns=theirs), ours)


def findings_in_both(predictions: pd.DataFrame, labels: pd.DataFrame) -> list[str]:
    """The predictions' columns that are named as a label table's findings, and are no copies of them."""
    by_key = {tables.column_key(name): labels[name] for name in labels.columns}
    found = []
    for name in predictions.columns:
        of_labels = by_key.get(tables.column_key(name))
        if of_labels is None:
            continue
        marks = marks_in(of_labels)
        is_finding = (
            marks.notna().mean() > 0.5
        )  # so that a stray value is an error later, and hides no finding
        if is_finding and not np.array_equal(marks_in(predictions[name]), marks, equal_nan=True):
            found.append(name)
    return found


def _id_columns(
    predictions: pd.DataFrame, labels: pd.DataFrame, path: Path, source: Path, named: str | None
) -> tuple[str, str]:
    """The column that names the images in each table: the user's, a usual one, or the one that they share."""
    our_names, their_names = (
        {tables.column_key(name): name for name in table.columns} for table in (predictions, labels)
    )
    stated = tables.column_key(named or "")
    if named and stated not in their_names:
        column_named(predictions, named, path, "--id-column")  # one of the two must have it
    usual = ("id", *tables.ID_NAMES)
    in_both = [key for key in usual if key in our_names and key in their_names]
    wanted = (stated, *usual) if named else (*in_both, *usual)
    ours, theirs = (
        next((names[key] for key in wanted if key in names), None) for names in (our_names, their_names)
    )
    if ours and theirs:
        return ours, theirs

    shared = [
        (our_names[key], their_names[key])
        for key in our_names
        if key in their_names and not _ROW_NUMBERS.fullmatch(key)
    ]
    keys = [(ours, theirs) for ours, theirs in shared if _could_be_ids(predictions[ours], labels[theirs])]
    if named or len(keys) != 1:
        raise InputError(
            f"Cannot tell which column names the images in both {path} ({listing(predictions.columns)}) and "
            f"{source} ({listing(labels.columns)}). Give it one name in both, and name it: --id-column NAME"
        )
    note(f"{path} and {source} are joined by '{keys[0][0]}'.")
    return keys[0]


def _could_be_ids(ours: "pd.Series[str]", theirs: "pd.Series[str]") -> bool:
    """Whether the label table's column has no value twice, and has most of the predictions' values."""
    is_found = ours.map(tables.plain_integer).isin(theirs.map(tables.plain_integer))
    return theirs.is_unique and bool(is_found.mean() > 0.5)


def _matched_ids(ours: Sequence[str], theirs: Sequence[str], path: Path, source: Path) -> dict[str, str]:
    """For each prediction's id, the table's: the same, or one that differs in its suffix or outer folders."""
    exact, index = set(theirs), NameIndex(theirs)
    matches = {name: [name] if name in exact else index.overlapping(as_path(name)) for name in ours}
    missing = [name for name, found in matches.items() if not found]
    if missing:
        raise InputError(
            f"{source} lacks {len(missing):,} of the {len(ours):,} images of {path}: {listing(missing, 3)}. "
            f"Its own are such as {listing(theirs[:2])}. Check --labels and --id-column."
        )
    matched = {name: found[0] for name, found in matches.items()}
    if max(map(len, matches.values())) > 1 or len(set(matched.values())) < len(matched):
        raise InputError(
            f"The ids of {path} and {source} do not pair one to one. Write each with its folder in both, or "
            "check --id-column."
        )
    return matched
