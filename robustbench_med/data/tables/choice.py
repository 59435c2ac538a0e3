"""Chooses a folder's label table. A table that names the images is never passed over in silence."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.tables import ID_TIERS
from robustbench_med.data.images.files import find_images, is_hidden
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import LABEL_TIERS, candidates, id_column, label_column, load
from robustbench_med.data.tables.image_lookup import PathIndex, as_path


@dataclass
class _Table:
    """What one of a folder's tables says."""

    path: Path
    problem: str | None = None  # why it is no clear label table
    images: set[str] = field(default_factory=set)  # the paths that it names
    columns: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)  # the columns that are no ids, groups or split
    may_have_labels: bool = True  # by its columns' names, or since it cannot be read


def choose_table(folder: Path, spec: Reading) -> Path | None:
    """The folder's one label table; None if it has none, so that its class folders can be read."""
    files = [
        each
        for each in sorted(folder.glob("*"))
        if each.suffix.lower() in tables.SUFFIXES
        and each.is_file()
        and not is_hidden(each.name)
        and not (each.name.startswith("~$") or (spec.metadata and each == Path(spec.metadata).resolve()))
    ]
    index = PathIndex(find_images(Path(spec.images) if spec.images else folder) if files else ())
    with quietly(), collected_caveats():  # the table that is chosen is read again
        found = [_look_at(file, index, spec) for file in files]
    clear = [each for each in found if not each.problem]
    if len(clear := [each for each in clear if each.images] or clear) > 1:
        raise InputError(
            f"{folder} holds several label tables: {listing(each.path.name for each in clear)}. "
            f"Choose, as in: --data {shlex.quote(str(max(clear, key=lambda each: len(each.columns)).path))}"
        )
    for other in sorted((each for each in found if each.problem), key=lambda each: not each.may_have_labels):
        _pass_over(other, clear[0] if clear else None, spec)
    if not clear and (spec.id_column or spec.label_column or spec.images) and not spec.metadata:
        problems = (each.problem for each in found)
        raise InputError(next(problems, f"Columns or --images are named, but {folder} has no label table."))
    return clear[0].path if clear else None


def _pass_over(table: _Table, chosen: _Table | None, spec: Reading) -> None:
    """Go on without a table that cannot hold the labels, and ask about one that can."""
    name, path = table.path.name, shlex.quote(str(table.path))
    beside = chosen is not None and (table.images <= chosen.images or table.columns <= chosen.columns)
    named = tables.column_key(spec.label_column or "")
    has_groups = any(map(tables.is_group_column, table.columns - (chosen.columns if chosen else set())))
    if not table.images:
        note(f"{name} names none of the images, and is not used.")
    elif chosen and named and table.columns and named not in table.columns and table.may_have_labels:
        note(f"{name} has no column '{spec.label_column}', and is not used.")
    elif table.may_have_labels or (table.others and not beside):
        choice = ""
        if chosen:
            choice = f"Give --data the table that holds the labels, this or {chosen.path.name}. "
        elif len({each.rpartition("/")[0] for each in table.images}) > 1:
            choice = f"If class folders hold the labels, pass --metadata {path}, or move it away. "
        raise InputError(f"{name} names these images, but is unclear. {choice}{table.problem}")
    elif has_groups and not spec.metadata and (not chosen or table.images & chosen.images):
        unused = f"{name} has lesions or patients, but is not used."
        if not (spec.group_column or spec.group_pattern or (spec.by_revision_2 and not spec.trained)):
            raise InputError(f"{unused} Pass --metadata {path} to use them, or else --group-column none")
        caveat(unused)
    else:
        note(f"{name} has no labels, and is not used.")


def _look_at(path: Path, index: PathIndex, spec: Reading) -> _Table:
    try:
        table = load(path, spec)
    except InputError as error:
        return _Table(path, str(error), _named_despite_a_fault(path, index, spec))
    named = {name: _images_in(table[name], name, index) for name in table.columns}
    found = _Table(
        path,
        images=max(named.values(), key=len),
        columns=set(table.columns),
        others={
            name
            for name in table.columns
            if not (named[name] or name == "split" or tables.is_group_column(name))
        },
        may_have_labels=bool(candidates(table, LABEL_TIERS)),
    )
    try:
        id_column(table, path, spec), label_column(table, path, spec)
    except InputError as error:
        found.problem = str(error)
    return found


def _images_in(column: "pd.Series[str]", name: str, index: PathIndex) -> set[str]:
    """The images that a column names. Short numbers, which fit by chance, count only in a column of ids."""
    is_id = any(name in tier for tier in ID_TIERS)
    names = (as_path(each) for each in column.unique() if is_id or len(each) > 3 or not each.isdecimal())
    return {path for each in names for path in index.like(each)}


def _named_despite_a_fault(path: Path, index: PathIndex, spec: Reading) -> set[str]:
    """The images of a table that does not load, often only because its labels are in doubt."""
    try:
        table = load(path, spec, labelled=False)
    except InputError:
        return _named_in_bytes(path, index)
    return max((_images_in(table[name], name, index) for name in table.columns), key=len)


def _named_in_bytes(path: Path, index: PathIndex) -> set[str]:
    """Some images that an unreadable table seems to name. One that is not text may name any."""
    with path.open("rb") as file:
        start = file.read(2**20).replace(b"\0", b"")
    packed, stems = path.suffix.lower() in (".xlsx", ".parquet"), sorted(index.stems)
    sample = stems[:: max(1, len(stems) // 200)]
    return {
        stem for stem in sample if packed or stem.encode(errors="ignore") + b"." * stem.isdecimal() in start
    }
