"""Chooses a folder's label table. A table that names the images is never passed over in silence."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.data.images.files import find_files, find_images, is_hidden
from robustbench_med.data.names import NameIndex, as_path
from robustbench_med.data.source import SPLIT_NAMES, split_named_in
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import LABEL_TIERS, id_column, read_keyed
from robustbench_med.data.tables.header import NoHeaderError
from robustbench_med.data.targets.registry import reader_of_task


@dataclass
class _Table:
    """What one of a folder's tables says."""

    path: Path
    problem: InputError | None = None  # why it is no clear label table
    images: set[str] = field(default_factory=set)  # the paths that it names
    columns: set[str] = field(default_factory=set)
    has_other_columns: bool = False  # beside ids, groups and the split
    may_have_labels: bool = True  # by its columns' names, or since it cannot be read


def choose_tables(folder: Path, spec: Reading) -> list[Path]:
    """The folder's one label table, or its table for each split; none if class folders are to be read."""
    files = [file for file in sorted(folder.glob("*")) if _may_be_label_table(file, spec)]
    images = list(find_images(Path(spec.images) if spec.images else folder)) if files else []
    index = NameIndex(images)
    with quietly(), collected_caveats():  # the table that is chosen is read again
        found = [_look_at(file, index, spec) for file in files]
    clear = [table for table in found if not table.problem]
    clear = [table for table in clear if table.images] or clear
    if len(clear) > 1 and not _are_of_splits(clear):
        widest = max(clear, key=lambda table: len(table.columns))
        raise InputError(
            f"{folder} holds several label tables: {listing(table.path.name for table in clear)}. "
            f"Choose, as in: --data {shlex.quote(str(widest.path))}"
        )
    chosen = replace(clear[0], images=set().union(*(table.images for table in clear))) if clear else None
    unclear = [table for table in found if table.problem]
    for table in sorted(unclear, key=lambda table: not table.may_have_labels):
        if not table.images and (not chosen or isinstance(table.problem, NoHeaderError)):
            table.images = _in_named_studies(table.path, images)
        _pass_over(table, chosen, spec)
    if chosen:
        return [table.path for table in clear]
    if (spec.id_column or spec.label_column or spec.images) and not spec.metadata:
        problem = unclear[0].problem if unclear else None
        raise problem or InputError(f"Columns or --images are named, but {folder} has no label table.")
    return []


def _are_of_splits(found: Sequence[_Table]) -> bool:
    """Whether tables are those of one dataset's splits, as CheXpert's train.csv and valid.csv are."""
    splits = {split_named_in(table.path.stem) for table in found}
    have_same_columns = all(table.columns == found[0].columns for table in found)
    are_named_apart = None not in splits and len(splits) == len(found)
    return are_named_apart and have_same_columns and "split" not in found[0].columns


def tables_below(folder: Path) -> list[Path]:
    """The tables at any depth below a folder."""
    return [folder / path for path in find_files(folder) if Path(path).suffix.lower() in tables.SUFFIXES]


def _may_be_label_table(file: Path, spec: Reading) -> bool:
    is_excels_lock = file.name.startswith("~$")
    is_metadata = bool(spec.metadata and file == Path(spec.metadata).resolve())
    is_table = file.suffix.lower() in tables.SUFFIXES and file.is_file()
    return is_table and not (is_hidden(file.name) or is_excels_lock or is_metadata)


def _pass_over(table: _Table, chosen: _Table | None, spec: Reading) -> None:
    """Go on without a table that cannot hold the labels, and ask about one that can."""
    name, path = table.path.name, shlex.quote(str(table.path))
    adds_nothing = chosen is not None and (table.images <= chosen.images or table.columns <= chosen.columns)
    label_key = tables.column_key(spec.label_column or "")
    lacks_named_column = label_key and table.columns and label_key not in table.columns
    has_groups = any(map(tables.is_group_column, table.columns - (chosen.columns if chosen else set())))
    if not table.images:
        note(f"{name} names none of the images, and is not used.")
    elif chosen and lacks_named_column and table.may_have_labels:
        note(f"{name} has no column '{spec.label_column}', and is not used.")
    elif table.may_have_labels or (table.has_other_columns and not adds_nothing):
        choice = ""
        if chosen:
            choice = f"Give --data the table that holds the labels, this or {chosen.path.name}. "
        elif len({image.rpartition("/")[0] for image in table.images}) > 1:
            choice = f"If class folders hold the labels, pass --metadata {path}, or move it away. "
        kind = FaultyFileError if isinstance(table.problem, FaultyFileError) else InputError
        raise kind(f"{name} names these images, but is unclear. {choice}{table.problem}")
    elif has_groups and not spec.metadata and (not chosen or table.images & chosen.images):
        unused = f"{name} has lesions or patients, but is not used."
        if not (spec.group_column or spec.group_pattern):
            raise InputError(f"{unused} Pass --metadata {path} to use them, or else --group-column none")
        caveat(unused)
    else:
        note(f"{name} has no labels, and is not used.")


def _look_at(path: Path, index: NameIndex, spec: Reading) -> _Table:
    reader = reader_of_task(spec.task)
    try:
        table = reader.read_table(path, spec)
    except InputError as error:
        return _Table(path, error, _named_despite_a_fault(path, index, spec))
    images_by_column = _images_by_column(table.rows, index)
    found = _Table(
        path,
        images=max(images_by_column.values(), key=len),
        columns=set(images_by_column),
        has_other_columns=any(
            not (images or key == "split" or tables.is_group_column(key))
            for key, images in images_by_column.items()
        ),
        may_have_labels=bool(tables.in_first_tier(table.rows.columns, LABEL_TIERS)),
    )
    try:
        id_column(table.rows, path, spec)
        reader.label_column(table, path, spec)
    except InputError as error:
        found.problem = error
    return found


def _images_by_column(table: pd.DataFrame, index: NameIndex) -> dict[str, set[str]]:
    """The images that each column names. Short numbers, which fit by chance, count only among ids."""
    images = {}
    for key in table.columns:
        names = list(table[key].unique())
        if key not in tables.ID_NAMES:
            names = [name for name in names if len(name) > 3 or not name.isdecimal()]
        images[key] = index.like_any(map(as_path, names))
    return images


def _in_named_studies(path: Path, images: Sequence[str]) -> set[str]:
    """The images in the folders that a table names, of those that lie deeper than class folders would."""
    images_by_folder = defaultdict(list)
    for image in images:
        *folders, _ = image.split("/")
        class_depth = 2 if folders and folders[0].lower() in SPLIT_NAMES else 1
        for depth in range(class_depth + 1, len(folders) + 1):
            images_by_folder["/".join(folders[:depth])].append(image)
    if not images_by_folder:
        return set()
    try:
        cells = set(tables.read_table(path, lambda _: False).to_numpy().ravel())
    except InputError:
        return set()
    names = (as_path(cell).rstrip("/") for cell in cells if len(cell) > 3 or not cell.isdecimal())
    named = NameIndex(images_by_folder).like_any(names)
    return {image for folder in named for image in images_by_folder[folder]}


def _named_despite_a_fault(path: Path, index: NameIndex, spec: Reading) -> set[str]:
    """The images of a table that does not load, often only because its labels are in doubt."""
    try:
        table = read_keyed(path, spec)
    except InputError:
        return _named_in_bytes(path, index)
    return max(_images_by_column(table, index).values(), key=len)


def _named_in_bytes(path: Path, index: NameIndex) -> set[str]:
    """Some images that an unreadable table seems to name. One that is not text may name any."""
    stems = index.stems
    sample = stems[:: max(1, len(stems) // 200)]
    if path.suffix.lower() in (".xlsx", ".parquet"):
        return set(sample)
    with path.open("rb") as file:
        start = file.read(2**20).replace(b"\0", b"")  # without UTF-16's zeros
    # A bare number is anywhere by chance, so it must be followed by the dot of a suffix.
    return {
        stem for stem in sample if (f"{stem}." if stem.isdecimal() else stem).encode(errors="ignore") in start
    }
