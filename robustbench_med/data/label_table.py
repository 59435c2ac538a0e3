"""A table of image ids and labels, with the images somewhere below one folder."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown, warn
from robustbench_med.data.image_lookup import locate, without_suffix
from robustbench_med.data.images import ImageFiles, is_hidden
from robustbench_med.data.limits import check_count
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import DataSpec

_LABEL_COLUMNS = ("label", "class", "dx", "diagnosis", "grade", "level", "target", "category")


def read(spec: DataSpec) -> Source | None:
    """A CSV, Excel or Parquet table of image ids and labels, or the folder that holds it and the images."""
    location = Path(spec.location).resolve()
    if location.is_file():
        return read_file(location, spec)
    files = sorted(p for p in location.glob("*") if p.suffix.lower() in tables.SUFFIXES)
    usable, reasons = [], []
    for file in (file for file in files if not (is_hidden(file.name) or file.name.startswith("~$"))):
        try:
            _id_and_label(load(file, spec), file, spec)
            usable.append(file)
        except InputError as error:
            reasons.append(str(error))
    if len(usable) > 1:
        names = listing(file.name for file in usable)
        raise InputError(f"{location} holds several label tables: {names}. Give --data the one to use.")
    if usable:
        return read_file(usable[0], spec)
    if spec.id_column or spec.label_column or spec.group_column or spec.images:
        raise InputError(
            reasons[0] if reasons else f"Columns or --images are named, but {location} has no label table."
        )
    for reason in reasons:
        warn(f"Not used as a label table: {reason}")
    return None


def load(path: Path, spec: DataSpec) -> pd.DataFrame:
    named = [tables.column_key(name) for name in (spec.id_column, spec.label_column) if name]
    known = {*tables.ID_COLUMNS, *_LABEL_COLUMNS, "id", *named}
    table = tables.read_table(path, lambda cells: bool(known & set(cells)))
    check_count(len(table), path)
    if not (spec.label_column or set(map(tables.column_key, table.columns)) & set(_LABEL_COLUMNS)):
        table = _from_one_hot(table, known, spec, path)
    return table.rename(columns=tables.column_key)


def _from_one_hot(table: pd.DataFrame, ids: set[str], spec: DataSpec, path: Path) -> pd.DataFrame:
    """Add a label column if all the columns that have no other role hold only 0 and 1, as in ISIC 2018."""
    roles = {*ids, "split", tables.column_key(spec.group_column or "")}
    classes = [
        c
        for c in table.columns
        if tables.column_key(c) not in roles and not tables.is_group_column(tables.column_key(c))
    ]
    marks = table[classes].map(tables.plain_integer)
    if len(classes) < 2 or not marks.isin(["0", "1"]).all(axis=None):
        return table
    if several := table.index[(marks == "1").sum(axis=1) != 1].tolist():
        raise InputError(
            f"{path}: row {listing(several)} does not mark exactly one class. Multi-label is not read."
        )
    return table.drop(columns=classes).assign(label=(marks == "1").idxmax(axis=1))


def read_file(path: Path, spec: DataSpec) -> Source:
    table = load(path, spec)
    id_column, label_column = _id_and_label(table, path, spec)
    for column in (id_column, label_column):
        if empty := table.index[table[column] == ""].tolist():
            raise InputError(
                f"{path}: '{column}' is empty in row {listing(empty)}. Fill or delete those rows."
            )
    names = [name.replace("\\", "/").removeprefix("./") for name in table[id_column]]
    root = Path(spec.images).resolve() if spec.images else path.parent
    paths = locate(names, root, path)
    if repeats := table.index[pd.Series(paths).duplicated(keep=False)].tolist():
        raise InputError(f"{path} lists the same image more than once, in rows {listing(repeats)}. Keep one.")
    ids = [without_suffix(name) for name in names]
    if spec.group_column:
        group_columns = [_named(table, spec.group_column, path)]
    else:
        group_columns = list(filter(tables.is_group_column, table.columns))
    if not group_columns and "split" not in table:
        note(f"{path.name} names no lesion or patient, so images count as independent. See --group-column.")
    return Source(
        name=path.parent.name,
        location=str(path),
        ids=ids if len(set(ids)) == len(ids) else names,
        labels=[tables.plain_integer(label) for label in table[label_column]],
        images=ImageFiles(root, paths),
        groups=[
            tables.group_values(table[column].str.casefold())
            for column in group_columns
            if column != label_column
        ],
        splits=_splits(table["split"], path) if "split" in table else None,
    )


def _id_and_label(table: pd.DataFrame, path: Path, spec: DataSpec) -> tuple[str, str]:
    def choose(role: str, given: str | None, *tiers: Sequence[str]) -> str:
        if given:
            return _named(table, given, path)
        matches = next(filter(None, ([c for c in table.columns if c in tier] for tier in tiers)), [])
        if len(matches) != 1:
            raise InputError(
                f"{path}: cannot tell which column is the {role} among {listing(matches or table.columns)}. "
                f"Name it with --{role}-column."
            )
        return matches[0]

    return choose("id", spec.id_column, tables.ID_COLUMNS, ["id"]), choose(
        "label", spec.label_column, _LABEL_COLUMNS
    )


def _named(table: pd.DataFrame, name: str, path: Path) -> str:
    if tables.column_key(name) not in table:
        raise unknown("column", name, table.columns, f"{path} has: {listing(table.columns, 20)}.")
    return tables.column_key(name)


def _splits(column: "pd.Series[str]", path: Path) -> list[str]:
    for row, value in column.items():
        if value.lower() not in SPLIT_NAMES:
            raise InputError(f"{path}, row {row}: the split '{value}' is not train, val or test.")
    return [SPLIT_NAMES[value.lower()] for value in column]
