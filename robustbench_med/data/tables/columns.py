"""Tells which columns of a table hold the images, the labels and the groups."""

import re
import shlex
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.core.groups import looks_like_bands
from robustbench_med.core.tables import ID_NAMES, ID_TIERS, NO_GROUPS
from robustbench_med.data.limits import check_count
from robustbench_med.data.source import SPLIT_NAMES
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.header import check_has_header

ColumnOption = Literal["id_column", "label_column", "group_column"]

USUAL_LABEL_NAMES = ("label", "class", "dx", "diagnosis", "grade", "level", "target", "category")
# A later tier counts only where no column is in an earlier one.
LABEL_TIERS = (USUAL_LABEL_NAMES, ("diagnostic", "labels", "finding_labels"))
_RARE_NAMES = {*ID_TIERS[-1], *LABEL_TIERS[-1]}
_READER = re.compile(
    r"(rad_?id|(radiologist|reader|rater|annotator|grader|observer|labell?er)_?(id|no|name)?)"
)


class MissingColumnError(InputError):
    """A table lacks a column, which another table may have."""


def is_reader_column(key: str) -> bool:
    """Whether a column's key, such as `rad_id`, says that it names who gave a row's label."""
    return bool(_READER.fullmatch(key))


def stated_name(spec: Reading, option: ColumnOption) -> str:
    """The column that the user names now, else the one that was named for the model's training, else ""."""
    return getattr(spec, option) or getattr(spec.trained, option, None) or ""


def _id_and_label_keys(spec: Reading) -> set[str]:
    stated = filter(None, (stated_name(spec, "id_column"), stated_name(spec, "label_column")))
    return {*ID_NAMES, *chain(*LABEL_TIERS), *map(tables.column_key, stated)}


def read_as_written(path: Path, spec: Reading) -> pd.DataFrame:
    """A table about images, with its columns' names as they are written, since they may be classes."""
    known = _id_and_label_keys(spec)
    stated = {tables.column_key(stated_name(spec, option)) for option in ("id_column", "label_column")}
    telling = (known - _RARE_NAMES) | stated

    def is_header(cells: Sequence[str]) -> bool:
        """One rare name is not enough, since a title may have "Labels" in it."""
        is_told = any(cell in telling or tables.is_group_column(cell) for cell in cells)
        return is_told or len(known.intersection(cells)) > 1

    table = tables.read_table(path, is_header)
    check_has_header(table, path, has_known_names=is_header(list(map(tables.column_key, table.columns))))
    check_count(len(table), path)
    return table


def read_keyed(path: Path, spec: Reading) -> pd.DataFrame:
    """A table about images, under its columns' keys."""
    return read_as_written(path, spec).rename(columns=tables.column_key)


def without_a_role(table: pd.DataFrame, spec: Reading) -> list[str]:
    """The columns, as they are written, that by their names are no ids, labels, groups, readers or split."""
    roles = {*_id_and_label_keys(spec), "split", tables.column_key(spec.group_column or "")}
    keys = {name: tables.column_key(name) for name in table.columns}
    return [
        name
        for name, key in keys.items()
        if not (key in roles or tables.is_group_column(key) or is_reader_column(key))
    ]


def named_column(keys: Collection[str], name: str, path: Path, option: str) -> str:
    """The key of the column that the user names with an option. It must be among the table's `keys`."""
    if tables.column_key(name) not in keys:
        advice = f"{path} has: {listing(keys, 20)}. Check {option}."
        raise MissingColumnError(str(unknown("column", name, keys, advice)))
    return tables.column_key(name)


def id_column(table: pd.DataFrame, path: Path, spec: Reading) -> str:
    """The key of the column that names the images."""
    if spec.id_column:
        return named_column(list(table.columns), spec.id_column, path, "--id-column")
    as_trained = tables.column_key(stated_name(spec, "id_column"))
    return as_trained if as_trained in table else _only_candidate(table, ID_TIERS, "id", path)


def label_column(table: pd.DataFrame, path: Path, spec: Reading) -> str:
    """The key of the column of labels. A model's own column is never replaced by a guess."""
    if spec.label_column:
        return named_column(list(table.columns), spec.label_column, path, "--label-column")
    as_trained = tables.column_key(stated_name(spec, "label_column"))
    if not as_trained:
        hint = "" if spec.task else "For a column per finding, or for masks, give --task. "
        return _only_candidate(table, LABEL_TIERS, "label", path, hint)
    if as_trained not in table:
        raise MissingColumnError(
            f"The model was trained on the labels in '{as_trained}', which {path} lacks. It has "
            f"{listing(table.columns, 20)}. Name the column that means the same: --label-column NAME"
        )
    return as_trained


def _only_candidate(
    table: pd.DataFrame, tiers: Sequence[Sequence[str]], role: str, path: Path, hint_if_none: str = ""
) -> str:
    candidates = tables.in_first_tier(table.columns, tiers)
    if len(candidates) == 1:
        return candidates[0]
    hint, example = ("", shlex.quote(candidates[0])) if candidates else (hint_if_none, "NAME")
    raise (InputError if candidates else MissingColumnError)(
        f"{path}: cannot tell which column is the {role} among {listing(candidates or table.columns, 20)}. "
        f"{hint}Name it, as in: --{role}-column {example}"
    )


def splits_in(column: "pd.Series[str]", path: Path) -> list[str]:
    """A column of splits as `train`, `val` and `test`."""
    for row, value in column.items():
        if value.lower() not in SPLIT_NAMES:
            raise FaultyFileError(f"{path}, row {row}: the split '{value}' is not train, val or test.")
    return [SPLIT_NAMES[value.lower()] for value in column]


def group_columns(table: pd.DataFrame, path: Path, spec: Reading) -> dict[str, Sequence[str]]:
    """The table's lesions and patients by column. With --metadata, a named one may be the other table's."""
    wanted = tables.column_key(stated_name(spec, "group_column"))
    if wanted in table:
        keys = [wanted]
    elif wanted == NO_GROUPS or (spec.group_column and spec.metadata):
        keys = []
    elif spec.group_column:
        keys = [named_column(list(table.columns), spec.group_column, path, "--group-column")]
    else:
        keys = list(filter(tables.is_group_column, table.columns))
        if wanted and not spec.metadata:
            caveat(
                f"The model's data was grouped by '{wanted}', which {path.name} lacks.", "See --group-column."
            )
    groups: dict[str, Sequence[str]] = {key: tables.known_values(table[key]) for key in keys}
    if wanted != "group" and looks_like_bands(groups.get("group", ())):
        caveat(
            f"The column 'group' of {path.name} has only a few values, but is taken for lesions or patients.",
            f"They are {listing(sorted(set(groups['group']) - {''}))}. If it is an age band or the like, "
            f"pass --group-column {NO_GROUPS}.",
        )
    return groups
