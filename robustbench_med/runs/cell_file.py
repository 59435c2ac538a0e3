"""A cell as a Parquet file, which is also a valid predictions file."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robustbench_med.errors import InputError
from robustbench_med.runs.schema import FORMAT_VERSION, Cell, Slot
from robustbench_med.storage import Record, atomic_write, digest, parse_record

_KEY = b"robustmed"


class _Footer(Record):
    format_version: int = FORMAT_VERSION
    key: str  # a digest of all that determines the predictions
    slot: Slot
    classes: tuple[str, ...]
    extras: tuple[str, ...]


def file_name(slot: Slot) -> str:
    """Readable, safe on any file system, and different for each slot."""
    words = [slot.model, slot.corruption, f"{slot.severity:g}"]
    readable = "-".join(re.sub(r"[^A-Za-z0-9]+", "_", word)[:40] for word in words)
    return f"{readable}-{digest(slot.model, slot.seed, slot.corruption, float(slot.severity))[:12]}.parquet"


def write_cell(path: Path, cell: Cell, key: str) -> None:
    columns = {
        "id": cell.ids,
        "group": cell.groups,
        "label": pa.array(cell.classes).take(cell.labels),
        **{f"prob_{name}": cell.probabilities[:, index] for index, name in enumerate(cell.classes)},
        **cell.extras,
        **{name: pa.repeat(value, len(cell.ids)) for name, value in cell.slot if value is not None},
    }
    footer = _Footer(key=key, slot=cell.slot, classes=cell.classes, extras=tuple(cell.extras))
    with atomic_write(path) as file:
        table = pa.table(columns, metadata={_KEY: footer.model_dump_json()})
        pq.write_table(table, file, write_page_checksum=True)


def read_cell(path: Path) -> tuple[Cell, str]:
    """The cell and its key."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(use_threads=False)
        footer = parse_record(_Footer, table.schema.metadata[_KEY], FORMAT_VERSION, path)
        index = {name: number for number, name in enumerate(footer.classes)}
        cell = Cell(
            slot=footer.slot,
            classes=footer.classes,
            ids=table["id"].to_pylist(),
            groups=table["group"].to_pylist(),
            labels=np.array([index[label] for label in table["label"].to_pylist()], dtype=np.int64),
            probabilities=np.stack([table[f"prob_{name}"].to_numpy() for name in footer.classes], axis=1),
            extras={name: table[name].to_numpy() for name in footer.extras},
        )
    except (pa.ArrowException, OSError, KeyError, TypeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged.") from error
    return cell, footer.key
