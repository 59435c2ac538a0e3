"""A cell as a Parquet file, which is also a valid predictions file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from robustbench_med.core.errors import InputError
from robustbench_med.core.folds import FOLD
from robustbench_med.core.groups import numbered
from robustbench_med.core.storage import Record, atomic_write, digest, parse_record
from robustbench_med.formats.migrations.cell import migrated_cell_table
from robustbench_med.formats.run import FORMAT_VERSION, UNITS, Cell, Slot
from robustbench_med.tasks import DEFAULT_TASK, task_named

_KEY = b"robustmed"


class _Footer(Record):
    format_version: int = FORMAT_VERSION
    key: str  # a digest of all that determines the predictions
    slot: Slot
    classes: tuple[str, ...]
    extras: tuple[str, ...]
    task: str = DEFAULT_TASK.name


def file_name(slot: Slot) -> str:
    """A file name that is readable, safe on any file system, and different for each slot."""
    words = [slot.model, slot.corruption, f"{slot.severity:g}"]
    readable = "-".join(re.sub(r"[^A-Za-z0-9]+", "_", word)[:40] for word in words)
    return f"{readable}-{digest(slot.model, slot.seed, slot.corruption, float(slot.severity))[:12]}.parquet"


def cell_table(cell: Cell) -> pa.Table:
    """The cell in the columns of a predictions file."""
    slot = {name: pa.repeat(value, len(cell.ids)) for name, value in cell.slot if value is not None}
    stored = cell.task.to_columns(cell.labels, cell.probabilities, cell.classes)
    if cell.folds:
        stored = {FOLD: cell.folds, **stored}
    answered = {} if cell.answered is None else {"answered": cell.answered}
    if cell.sets is not None:
        answered |= {f"in_set_{name}": cell.sets[:, index] for index, name in enumerate(cell.classes)}
    return pa.table(
        {"id": cell.ids, "group": cell.groups, **cell.units, **stored, **answered, **cell.extras, **slot}
    )


def write_cell(path: Path, cell: Cell, key: str) -> None:
    """Store a cell, with numbers in place of the names of its groups, lesions and patients."""
    footer = _Footer(
        key=key, slot=cell.slot, classes=cell.classes, extras=tuple(cell.extras), task=cell.task.name
    )
    units = {kind: numbered_where_known(names) for kind, names in cell.units.items()}
    table = cell_table(replace(cell, groups=numbered(cell.groups), units=units)).replace_schema_metadata(
        {_KEY: footer.model_dump_json()}
    )
    with atomic_write(path) as file:
        pq.write_table(table, file, write_page_checksum=True)


def numbered_where_known(names: list[str]) -> list[str]:
    """A number in place of each name, but for "", which is unknown."""
    known = sorted(set(names) - {""})
    numbers = dict(zip(known, numbered(known), strict=True))
    return [numbers.get(name, "") for name in names]


def read_key(path: Path) -> str:
    """The key that a cell was stored under. The predictions are not read, and so not checked."""
    with _opened(path) as (_, footer):
        return footer.key


def read_cell(path: Path) -> tuple[Cell, str]:
    """The cell and its key."""
    with _opened(path) as (file, footer):
        table, task = file.read(use_threads=False), task_named(footer.task)
        labels, probabilities = task.from_columns(migrated_cell_table(table, footer.classes), footer.classes)
        ids, groups = table["id"].to_pylist(), table["group"].to_pylist()
        extras = {name: table[name].to_numpy() for name in footer.extras}
        units = {kind: table[kind].to_pylist() for kind in UNITS if kind in table.column_names}
        cell = Cell(
            footer.slot, footer.classes, ids, groups, labels, probabilities, extras, task, units=units
        )
        if FOLD in table.column_names:
            cell = replace(cell, folds=table[FOLD].to_pylist())
        return cell, footer.key


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, _Footer]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            footer = parse_record(_Footer, file.schema_arrow.metadata[_KEY], FORMAT_VERSION, path)
            if path.name != file_name(footer.slot):
                raise InputError(f"{path} is a copy of another cell: it holds {footer.slot}.")
            yield file, footer
    except InputError:
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged.") from error
