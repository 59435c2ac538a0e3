"""Tells which image each row of a predictions file is, and which lesion or patient that belongs to."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.groups import (
    columns_like_patients,
    has_patients,
    is_record_number,
    looks_like_bands,
    merge_groups,
    say_if_patients_are_unknown,
    with_lesions_of_patients,
)
from robustbench_med.core.places import without_shared_folders
from robustbench_med.core.storage import digest
from robustbench_med.formats.run import Cell

_DECIMAL = re.compile(r"-?\d*[.,]\d+(e.+)?")


def usual_id_column(table: pd.DataFrame) -> str | None:
    """The key of the column of ids, if the table has one under any name that a label table may use."""
    return next((name for name in ("id", *tables.ID_NAMES) if name in table), None)


def with_id(
    table: pd.DataFrame, id_column: str | None, group_column: str | None, slot_columns: Sequence[str]
) -> tuple[pd.DataFrame, str | None]:
    """The table with the images' ids as `id`, if it has any, and the name that --group-column has in it.

    Ids that repeat, and that the user gives as the groups, name cases. Their images are known by another
    column of ids, or else by their rows.

    Args:
        table: the whole file, under its columns' keys.
        id_column: the key of the column that is taken to name the images.
        group_column: the user's --group-column.
        slot_columns: those that tell one model and condition from another.
    """
    group_key = tables.column_key(group_column or "")
    if id_column == group_key and table.duplicated([id_column, *table.filter(list(slot_columns))]).any():
        id_column = usual_id_column(table.drop(columns=id_column))
    ids = without_shared_folders(table[id_column].tolist()) if id_column else None
    if group_key == "id" and "id" in table:
        table, group_column = table.assign(group=table["id"]).drop(columns="id"), "group"
    return (table if ids is None else table.assign(id=ids)), group_column


def group_columns(table: pd.DataFrame, one_cell: pd.DataFrame, named: str | None, path: Path) -> list[str]:
    """The columns of lesions or patients. One that only looks like such a column is asked about.

    Args:
        table: the whole file, under its columns' keys.
        one_cell: the further columns of one model's rows under one condition, with any `label`.
        named: the user's --group-column.
        path: the file, for messages.
    """
    if named and tables.column_key(named) in table:
        names = [tables.column_key(named)]
    elif named == tables.NO_GROUPS:
        names = []
    elif named:
        raise unknown("column", named, table.columns, f"{path} has: {listing(table.columns, 20)}.")
    else:
        names = sorted(
            name for name in table.columns if tables.is_group_column(name) or is_record_number(name)
        )
    values = {name: tables.known_values(one_cell[name].tolist()) for name in one_cell.columns}
    known = {name: values.pop(name, []) for name in names}
    labels = values.pop("label", [""] * len(one_cell))
    doubtful = [] if named or has_patients(known) else columns_like_patients(values, labels)
    if doubtful:
        raise InputError(
            f"The values of {listing(doubtful)} in {path} repeat as patients' ids do, and intervals must be "
            f"over patients. Say whether they name patients: robustmed score {shlex.quote(str(path))} --out "
            f"RUN with --group-column {shlex.quote(doubtful[0])}, or with --group-column {tables.NO_GROUPS}"
        )
    if not named and looks_like_bands(known.get("group", ())):
        caveat(
            f"The few values of 'group' in {path.name} are taken for lesions or patients.",
            "If they are not, rename it.",
        )
    say_if_patients_are_unknown(known, f"Give {path.name} a `patient` column.")
    return names


def groups_of(columns: pd.DataFrame, ids: list[str]) -> list[str]:
    """Each image's group: those that share a value in any of these columns of lesions or patients are one.

    Where one column alone gives those groups, they keep its names.
    """
    if columns.columns.empty:
        return ids
    written = {name: columns[name].tolist() for name in columns.columns}
    values = {name: tables.known_values(texts) for name, texts in written.items()}
    known = {("patient" if is_record_number(name) else name): values[name] for name in values}
    merged = merge_groups(ids, [ids, *with_lesions_of_patients(known).values()])
    for name in columns.columns:
        spelled = zip(written[name], values[name], ids, strict=True)
        named = [group if is_known else f"image {image_id}" for group, is_known, image_id in spelled]
        if len(set(named)) == len(set(merged)):
            return named
    return [f"with {smallest_id}" for smallest_id in merged]


def row_orders(cell: Cell) -> dict[str, str]:
    """For a file without ids, the order of each column that could name its images, by a digest of its values.

    Such rows are paired by their order. This shows, and discloses nothing else, where that order differs.
    """
    if not tables.are_row_numbers(cell.ids):
        return {}
    orders = {}
    for by_id in cell.attributes.values():
        values = [by_id[str(row)] for row in range(len(cell.ids))]
        if len(set(values)) == len(values) and not any(map(_DECIMAL.fullmatch, values)):
            orders[digest(sorted(values))] = digest(values)
    return orders


def check_same_order(orders: Iterable[Mapping[str, str]], where: str) -> None:
    """Refuse `row_orders` which show that the same images are listed in different orders."""
    seen: dict[str, str] = {}
    for values, order in chain.from_iterable(of_cell.items() for of_cell in orders):
        if seen.setdefault(values, order) != order:
            raise InputError(
                f"The predictions in {where} list the same images in different orders, and have no `id` "
                "column to pair them by. Call the column that names the images `id`."
            )
