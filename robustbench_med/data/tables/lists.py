"""An image's findings as a list: in a table's cell, as pandas and JSON write it, or as a Python value."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.options.data import Blank
from robustbench_med.tasks.multi_label import NOT_LABELLED, joined_label

NO_FINDING = "none"  # the label of an empty list
_QUOTED = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_ENTRY = rf"{_QUOTED}|-?\d+(?:\.0*)?(?![\d.])"
# NumPy parts the entries by spaces alone, and shows a scalar as `np.str_('a')`.
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_ENTRY})\)")
_ENTRIES = re.compile(rf"\s*(?:(?:{_ENTRY})(?:\s*,\s*|\s+|$))*")


def entries_of(cell: str) -> list[str] | None:
    """The names or whole numbers in a cell that holds a list, a tuple or a set; None for any other cell.

    Example:
        >>> entries_of("['nodule', ' pleural effusion']"), entries_of("[3 7]"), entries_of("(0, 10]")
        (['nodule', 'pleural effusion'], ['3', '7'], None)
    """
    inside = _NUMPY_SCALAR.sub(r"\1", cell[1:-1])
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or not _ENTRIES.fullmatch(inside):
        return None
    if cell.startswith("(") and inside and "," not in inside:  # `(1)` is no tuple
        return None
    try:
        entries = [_unquoted(entry).strip() for entry in re.findall(_ENTRY, inside)]
    except (SyntaxError, ValueError):
        return None
    return [entry for entry in entries if entry]


def _unquoted(entry: str) -> str:
    if entry[0] not in "'\"":
        return str(int(float(entry)))
    with suppress(ValueError):
        return str(json.loads(entry))  # which, unlike Python, reads `\/` as a slash
    return str(ast.literal_eval(entry))


def label_of_findings(names: Sequence[str]) -> str:
    """The label of an image that has these findings, as in `Edema|Mass`."""
    for name in names:
        if "|" in name or name.startswith("?"):
            raise FaultyFileError(f"The finding '{name}' has a bar or begins with '?'. Rename it.")
    return joined_label((name, 1) for name in names) or NO_FINDING


def labels_of_lists(column: "pd.Series[str]", blank: Blank | None, path: Path) -> "pd.Series[str]":
    """A column of lists as labels such as `Edema|Mass`. Any other column is given back as it is.

    Lists of one length that hold only 1, 0 and −1 have a mark for each finding, which is named by its place.

    Args:
        column: a table's labels.
        blank: what a cell without a list means.
        path: of the table, for messages.

    Example:
        >>> labels_of_lists(pd.Series(['["Mass", "Edema"]', "[]"]), None, Path("labels.csv")).tolist()
        ['Edema|Mass', 'none']
    """
    entries_by_cell = {cell: entries_of(cell) for cell in set(column) if not tables.is_missing(cell)}
    lists = {cell: entries for cell, entries in entries_by_cell.items() if entries is not None}
    if not lists or len(lists) < len(entries_by_cell):
        return column
    names = set().union(*lists.values())
    lengths = {len(entries) for entries in lists.values()}
    if names <= {"1", "0", "-1"} and len(lengths) == 1 and max(lengths) > 1:
        places = [str(place) for place in range(max(lengths))]
        labels = {
            cell: joined_label(zip(places, map(int, marks), strict=True)) or NO_FINDING
            for cell, marks in lists.items()
        }
        names = set(places)
    else:
        labels = {cell: label_of_findings(entries) for cell, entries in lists.items()}
    without_a_list = column.index[~column.isin(list(lists))]
    if len(without_a_list) and blank is None:
        raise InputError(
            f"{path}: '{column.name}' has no list in row {listing(without_a_list)}, which may mean that "
            "nobody looked. Say which it is: --blank absent or --blank unknown"
        )
    unknown = joined_label((name, NOT_LABELLED) for name in names)
    return column.map(lambda cell: labels.get(cell, unknown if blank == "unknown" else NO_FINDING))
