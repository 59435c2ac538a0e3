"""Tells which columns of a table hold the images, the labels and the groups."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.groups import looks_like_bands
from robustbench_med.core.tables import ID_TIERS, NO_GROUPS
from robustbench_med.data.limits import check_count
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.findings import (
    doubtful_blanks,
    joined_columns,
    marks_in,
    settled_blank,
)

# A later tier counts only where no column is in an earlier one.
LABEL_TIERS = (
    ("label", "class", "dx", "diagnosis", "grade", "level", "target", "category"),
    ("diagnostic", "labels", "finding_labels"),
)
_NO_FINDINGS = re.compile(r"(is_)?(sex|gender|male|female|fold|train|val|valid|test)")


def _remembered(spec: Reading, option: str) -> str:
    """The column that was named for the model's training, unless the user names one now; or ""."""
    name = getattr(spec.trained, option, None)
    return tables.column_key(name) if name and not getattr(spec, option) else ""


def load(path: Path, spec: Reading, *, labelled: bool = True) -> pd.DataFrame:
    """The table under its columns' keys. One-hot columns become `label`, and are listed in attrs["marks"]."""
    named_id, named_label = (
        getattr(spec, option) or _remembered(spec, option) for option in ("id_column", "label_column")
    )
    named = (tables.column_key(name) for name in (named_id, named_label) if name)
    usual = {*tables.ID_COLUMNS, "id", *LABEL_TIERS[0], *named}
    known = usual.union(*ID_TIERS, *LABEL_TIERS)

    def is_header(cells: Sequence[str]) -> bool:
        """One rarer name is not enough, since a title may have "Labels" in it."""
        return (
            any(each in usual or tables.is_group_column(each) for each in cells) or len(known & {*cells}) > 1
        )

    table = tables.read_table(path, is_header)
    check_count(len(table), path)
    keys, roles = (
        set(map(tables.column_key, table.columns)),
        {*known, "split", tables.column_key(spec.group_column or "")},
    )
    if labelled and spec.task == "multi-label":
        own = [each for each in table.columns if tables.column_key(each) == tables.column_key(named_label)]
        is_finding = bool(own) and marks_in(table[own[0]]).notna().all()
        if is_finding or "," in named_label or not (named_label or keys & set().union(*LABEL_TIERS)):
            table = _from_findings(table, roles, named_label, path, spec)
    elif labelled and spec.task != "segmentation" and not (named_label or keys & set(LABEL_TIERS[0])):
        table = _from_one_hot(table, roles, path)
    return table.rename(columns=tables.column_key)


def _from_findings(
    table: pd.DataFrame, roles: set[str], named: str, path: Path, spec: Reading
) -> pd.DataFrame:
    """Add a label column from those that are `named`, or else from all that hold only marks."""
    by_key = {tables.column_key(name): name for name in table.columns}
    marked = [
        name for name in table.columns if marks_in(table[name]).notna().all() and (table[name] != "").any()
    ]
    findings = [
        by_key[key]
        for key in by_key
        if by_key[key] in marked and key not in roles and not tables.is_group_column(key)
    ]
    if named:
        findings = [
            by_key[named_column(table.rename(columns=tables.column_key), each, path)]
            for each in named.split(",")
        ]
    nearly = [
        name
        for name in table.columns
        if marks_in(table[name]).notna().mean() > 0.9 and marks_in(table[name]).any()
    ]
    if faulty := [name for name in (findings if named else nearly) if marks_in(table[name]).isna().any()]:
        rows = table.index[marks_in(table[faulty[0]]).isna()]
        raise InputError(
            f"{path}: '{faulty[0]}' is not 1, 0, -1 or blank in row {listing(rows)}. Correct that, or list "
            f"the findings: --label-column A,B"
        )
    if not findings:
        return table
    blank, outdated = spec.blank, []
    if not named and (
        others := [name for name in findings if _NO_FINDINGS.fullmatch(tables.column_key(name))]
    ):
        if not spec.by_revision_2:
            raise InputError(
                f"{path}: {listing(others)} has only 1 and 0, but seems to be no finding. List the findings: "
                f"--label-column {shlex.quote(','.join(name for name in findings if name not in others))}"
            )
        outdated.append(f"{listing(others)} is a finding")
    if spec.by_revision_2 and blank is None and doubtful_blanks(table, findings):
        blank, outdated = "absent", [*outdated, "blank findings are absent"]
    blank = settled_blank(table, findings, blank, path)
    used = {*findings, *(name for key, name in by_key.items() if key in roles or tables.is_group_column(key))}
    if left_out := [name for name in table.columns if name not in used]:
        note(f"These columns of {path.name} are not taken for findings: {listing(left_out, len(left_out))}.")
    labelled = table.drop(columns=findings).assign(label=joined_columns(table, findings, blank))
    labelled.attrs.update(marks=findings, outdated=outdated)
    return labelled


def _from_one_hot(table: pd.DataFrame, roles: set[str], path: Path) -> pd.DataFrame:
    """Add a label column if all the columns that have no other role hold only 0 and 1, as in ISIC 2018."""
    keys = {name: tables.column_key(name) for name in table.columns}
    classes = [name for name, key in keys.items() if key not in roles and not tables.is_group_column(key)]
    marks = table[classes].map(tables.plain_integer)
    if len(classes) < 2 or not marks.isin(["0", "1"]).all(axis=None):
        return table
    if several := table.index[(marks == "1").sum(axis=1) != 1].tolist():
        raise InputError(
            f"{path}: row {listing(several)} does not mark exactly one class. If these are findings, pass "
            f"--task multi-label. For one finding against the rest: --label-column {shlex.quote(classes[0])}"
        )
    labelled = table.drop(columns=classes).assign(label=(marks == "1").idxmax(axis=1))
    labelled.attrs["marks"] = classes
    return labelled


def candidates(table: pd.DataFrame, tiers: Sequence[Sequence[str]]) -> list[str]:
    """The columns in the first tier that has any."""
    return next(filter(None, ([name for name in table.columns if name in tier] for tier in tiers)), [])


def mask_column(table: pd.DataFrame, spec: Reading) -> str | None:
    """The column that names each image's mask, unless --masks names their folder."""
    names = (
        each
        for each in table.columns
        if re.fullmatch(r"(mask|segmentation)s?(_?(path|file|filename|name))?", each)
    )
    return next(names, None) if spec.task == "segmentation" and not spec.masks else None


def id_column(table: pd.DataFrame, path: Path, spec: Reading) -> str:
    if (remembered := _remembered(spec, "id_column")) in table:
        return remembered
    return named_column(table, spec.id_column, path) if spec.id_column else _only(table, ID_TIERS, "id", path)


def label_column(table: pd.DataFrame, path: Path, spec: Reading) -> str:
    """The labels' column. A segmentation needs none, and then it is empty."""
    if spec.task == "multi-label" and table.attrs.get("marks"):
        return "label"
    if spec.task == "segmentation" and not spec.label_column:
        return found[0] if len(found := candidates(table, LABEL_TIERS)) == 1 else ""
    if remembered := _remembered(spec, "label_column"):
        if remembered not in table:
            raise InputError(
                f"The model was trained on the labels in '{remembered}', which {path} lacks. It has "
                f"{listing(table.columns, 20)}. Name the column that means the same: --label-column NAME"
            )
        return remembered
    if spec.label_column:
        return named_column(table, spec.label_column, path)
    return _only(table, LABEL_TIERS, "label", path)


def group_columns(table: pd.DataFrame, path: Path, spec: Reading) -> dict[str, Sequence[str]]:
    """The table's lesions and patients by column. With --metadata, a named one may be the other table's."""
    wanted = tables.column_key(spec.group_column) if spec.group_column else _remembered(spec, "group_column")
    if wanted in table:
        names = [wanted]
    elif wanted == NO_GROUPS or (spec.group_column and spec.metadata):
        names = []
    elif spec.group_column:
        names = [named_column(table, spec.group_column, path)]
    else:
        names = list(filter(tables.is_group_column, table.columns))
        if wanted and not spec.metadata:
            caveat(
                f"The model's data was grouped by '{wanted}', which {path.name} lacks.", "See --group-column."
            )
    found: dict[str, Sequence[str]] = {
        name: tables.group_values(table[name].str.casefold()) for name in names
    }
    if wanted != "group" and looks_like_bands(found.get("group", ())):
        caveat(
            f"The column 'group' of {path.name} has only a few values, but is taken for lesions or patients.",
            f"They are {listing(sorted(set(found['group']) - {''}))}. If it is an age band or the like, pass "
            f"--group-column {NO_GROUPS}.",
        )
    return found


def named_column(table: pd.DataFrame, name: str, path: Path) -> str:
    if tables.column_key(name) not in table:
        raise unknown("column", name, table.columns, f"{path} has: {listing(table.columns, 20)}.")
    return tables.column_key(name)


def _only(table: pd.DataFrame, tiers: Sequence[Sequence[str]], role: str, path: Path) -> str:
    if len(matches := candidates(table, tiers)) != 1:
        raise InputError(
            f"{path}: cannot tell which column is the {role} among {listing(matches or table.columns, 20)}. "
            + (
                "For a column per finding, or for masks, give --task. "
                if role == "label" and not matches
                else ""
            )
            + f"Name it, as in: --{role}-column {shlex.quote(matches[0]) if matches else 'NAME'}"
        )
    return matches[0]
