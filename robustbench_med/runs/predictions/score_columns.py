"""Finds the columns of a predictions file that hold the model's outputs, and the class of each."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.options.files import OutputKind

# The usual names. A later pattern counts only where no column has an earlier one.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<kind>prob|logit)[_ ](?P<name>.+)",
        r"(?P<kind>prob|logit)(?P<name>\d+)",
        r"(?P<kind>prob|logit)(ability)?(?P<name>)",
        r"(?P<kind>score)[_ ](?P<name>.+)",
    )
]
_KINDS: dict[str, OutputKind] = {"prob": "probabilities", "logit": "logits", "score": "scores"}
UNNAMED = ""  # the class of a lone column whose name does not tell it


@dataclass(frozen=True)
class Scores:
    """A model's outputs as a file has them.

    Attributes:
        columns: their C names in the file.
        classes: the C classes that they are for.
        values: N×C.
        rows: the N rows' numbers in the file.
        kind: what they are; None while neither the user nor the columns' names have said it.
    """

    columns: tuple[str, ...]
    classes: tuple[str, ...]
    values: Floats
    rows: Indices
    kind: OutputKind | None

    def only(self, positions: Sequence[int]) -> "Scores":
        """Just some of the columns."""
        return replace(
            self,
            columns=tuple(self.columns[position] for position in positions),
            classes=tuple(self.classes[position] for position in positions),
            values=self.values[:, positions],
        )


def usual_score_columns(columns: Iterable[str]) -> list[re.Match[str]]:
    """The columns that are named as outputs, each with the groups `kind` and `name`.

    Example:
        >>> [match["name"] for match in usual_score_columns(["pred1", "logit0", "logit1"])]
        ['0', '1']
    """
    columns = list(columns)
    for pattern in _PATTERNS:
        matches = list(filter(None, map(pattern.fullmatch, columns)))
        if matches:
            return matches
    return []


def column_named(table: pd.DataFrame, name: str, path: Path, flag: str) -> str:
    """The column that the user names with an option, as the table spells it."""
    by_key = {tables.column_key(column): column for column in table.columns}
    if tables.column_key(name) not in by_key:
        raise unknown(
            "column", name, table.columns, f"{path} has: {listing(table.columns, 20)}. Check {flag}."
        )
    return by_key[tables.column_key(name)]


def read_scores(table: pd.DataFrame, named: Sequence[str], known: Collection[str], path: Path) -> Scores:
    """Read the outputs from the columns that the user names, or else from those with the usual names.

    Args:
        table: the predictions file.
        named: the user's --score-column, each NAME or CLASS=NAME.
        known: the `column_key`s of all that could be a class, as the labels tell.
        path: the file, for messages.
    """
    stated = [item.rpartition("=") for item in named]
    columns = [column_named(table, name, path, "--score-column") for _, _, name in stated]
    usual = usual_score_columns(columns or table.columns)
    columns = columns or [match.string for match in usual]
    kinds = {_KINDS[match["kind"].lower()] for match in usual}
    if not columns or len(kinds) > 1:
        raise InputError(
            f"{path} needs one column per class, either all prob_<class> or all logit_<class> (for two "
            f"classes, one will do). It has: {listing(table.columns, 20)}. Name the columns of the model's "
            "outputs with --score-column NAME,... or, if a table of labels has the same names, give that: "
            "--labels TABLE"
        )
    has_usual_names = len(usual) == len(columns)
    classes = [match["name"] or "1" for match in usual] if has_usual_names else class_names(columns, known)
    for position, (class_name, _, _) in enumerate(stated):
        classes[position] = class_name.strip() or classes[position]
    if len({name.casefold() for name in classes}) < len(classes):
        raise InputError(
            f"{listing(columns)} of {path} name a class twice. Give each class one: "
            "--score-column CLASS=NAME,..."
        )
    values = np.stack([tables.numbers(table[column], path) for column in columns], axis=1)
    kind = kinds.pop() if has_usual_names else None
    return Scores(tuple(columns), tuple(classes), values, table.index.to_numpy(), kind)


def class_names(columns: Sequence[str], known: Collection[str]) -> list[str]:
    """The classes that columns are named after: their names without the start and the end that all share.

    Args:
        columns: as they are written.
        known: the `column_key`s of possible classes. Names that are among them stay whole.

    Example:
        >>> class_names(["p_mel", "p_nv"], known=[]), class_names(["pred0", "pred1"], known=[])
        (['mel', 'nv'], ['0', '1'])
        >>> class_names(["Lung Opacity", "Lung Lesion"], known=["lung_opacity"])
        ['Lung Opacity', 'Lung Lesion']
    """
    if any(tables.column_key(column) in known for column in columns):
        return list(columns)
    if len(columns) == 1:
        _, _, without_first_word = columns[0].partition("_")
        without_last_word, _, _ = columns[0].rpartition("_")
        parts = (part for part in (without_first_word, without_last_word) if not part.isdecimal())
        return [next((part for part in parts if tables.column_key(part) in known), UNNAMED)]
    start = _shared_start(columns).rstrip("0123456789")
    if all(column.removeprefix(start).isdecimal() for column in columns):
        return [column.removeprefix(start) for column in columns]
    end = _shared_start([column[::-1] for column in columns])[::-1]
    # Only whole words go, so that `mel` and `melanocytic` keep their letters.
    start, end = re.sub(r"[^\W_]*$", "", start), re.sub(r"^[^\W_]*", "", end)
    return [column.removeprefix(start).removesuffix(end) for column in columns]


def _shared_start(names: Sequence[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in shared)
