"""What else is known of a run's images, such as age or site. It is no part of any cell or its key."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.storage import atomic_write, exclusive_file
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.metadata import Metadata

Attributes = Mapping[str, Mapping[str, str]]  # by column, and then by the image's id
T = TypeVar("T")
FILE = "attributes.parquet"
_ID = " id"  # no column's key begins with a space


def by_id(ids: Sequence[str], columns: Mapping[str, Sequence[str]]) -> Attributes:
    """Columns that have a value for each of `ids`, as attributes."""
    return {name: dict(zip(ids, values, strict=True)) for name, values in columns.items()}


def from_metadata(path: Path, ids: Sequence[str]) -> Attributes:
    """The columns of a table that names these images."""
    metadata = Metadata.read(path, ids, Reading(location=""))
    metadata.warn_of_differing_rows()
    missed = metadata.missed
    if missed and tables.are_row_numbers(ids):
        raise InputError(
            f"The predictions have no ids but their rows' numbers from 0, and {path} lacks "
            f"{listing(missed, 3)}. "
            "Give the predictions file an `id` column, or put the table's columns into it."
        )
    if missed:
        caveat(
            f"{path.name} lacks {len(missed):,} of the {len(ids):,} images, which count as unknown.",
            f"They are {listing(missed, 3)}.",
        )
    return by_id(ids, metadata.attributes())


def chosen(attributes: Mapping[str, T], names: Iterable[str], origin: object, advice: str) -> dict[str, T]:
    """Just the columns that a user names. The error for one that `origin` lacks ends with `advice`."""
    names = list(names)
    for name in names:
        if tables.column_key(name) not in attributes:
            has = f"has {listing(attributes, 20)}" if attributes else "has no attributes"
            raise unknown("column", name, attributes, f"{origin} {has}. {advice}")
    return {key: attributes[key] for key in map(tables.column_key, names)}


def stored(folder: Path) -> Attributes:
    """The attributes that a run folder holds."""
    path = folder / FILE
    if not path.exists():
        return {}
    try:
        columns = pq.read_table(path, page_checksum_verification=True).to_pydict()
        return by_id(columns.pop(_ID), columns)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is damaged. Remove it, and keep its columns again with --keep.") from error


def store(folder: Path, attributes: Attributes, ids: Sequence[str]) -> None:
    """Add or replace columns, for just the run's images, and say what the folder then holds."""
    if not attributes:
        return
    with exclusive_file(folder / FILE):
        merged = {**stored(folder), **attributes}
        table = pd.DataFrame({_ID: ids})
        for name, values in merged.items():
            table[name] = [values.get(image, "") for image in ids]
        with atomic_write(folder / FILE) as file:
            pq.write_table(pa.Table.from_pandas(table, preserve_index=False), file, write_page_checksum=True)
    note(f"{folder} holds each image's {listing(merged, 20)}, in {FILE}. Mind that before you share it.")
