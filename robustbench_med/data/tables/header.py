"""Tells a table that has no header, so that its first row was taken for one."""

import re
from pathlib import Path

import pandas as pd

from robustbench_med.core.faults import FaultyFileError
from robustbench_med.data.images.files import has_image_suffix
from robustbench_med.data.names import as_path


class NoHeaderError(FaultyFileError):
    """A table's first row is about an image, and does not name the columns."""


def check_has_header(table: pd.DataFrame, path: Path, *, has_known_names: bool) -> None:
    """Refuse a table of several columns in which a column's name is like the ids below it.

    Args:
        table: with its columns' names as they are written.
        path: its file.
        has_known_names: some column has a usual name, or one that the user gave.
    """
    if len(table.columns) < 2:
        return
    for position, name in enumerate(table.columns):
        may_be_id = not has_known_names and (position == 0 or not name.isdecimal())
        if has_image_suffix(name) or (may_be_id and _is_like(name, table[name].head(1000).tolist())):
            raise NoHeaderError(
                f"{path} has no header: its first row has '{name}'. Add a line at its top that names its "
                f"{len(table.columns)} columns, with `image` for that one and `label` for the labels."
            )


def _is_like(name: str, values: list[str]) -> bool:
    """Whether a name has a number, and is a path among paths, or one of the values but for its numbers."""
    if not re.search(r"\d", name):
        return False
    are_paths = all("/" in as_path(text) for text in (name, *values))
    return are_paths or re.sub(r"\d+", "0", name) in {re.sub(r"\d+", "0", value) for value in values}
