"""A table of image ids and labels, with the images somewhere below one folder."""

import filecmp
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.faults import FaultyFileError
from robustbench_med.core.places import without_shared_folders
from robustbench_med.data.images.files import ImageFiles, find_images
from robustbench_med.data.layouts.table_choice import choose_table
from robustbench_med.data.masks.files import MaskFiles, is_mask
from robustbench_med.data.names import NameIndex, as_path, without_suffix
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables import columns
from robustbench_med.data.targets.registry import reader_of_task


def read(spec: Reading) -> Source | None:
    """A CSV, Excel or Parquet table of image ids and labels, or the folder that holds it and the images."""
    location = Path(spec.location).resolve()
    table = location if location.is_file() else choose_table(location, spec)
    return read_file(table, spec) if table else None


def read_file(path: Path, spec: Reading) -> Source:
    """The images that one table names. They lie below --images, or else below the table's folder."""
    reader = reader_of_task(spec.task)
    table = reader.read_table(path, spec)
    rows, root = table.rows, Path(spec.images).resolve() if spec.images else path.parent
    id_column, label_column = columns.id_column(rows, path, spec), reader.label_column(table, path, spec)
    mask_column = reader.mask_column(table, spec)
    tables.check_filled(rows, id_column, path)
    if label_column and reader.needs_every_label:
        tables.check_filled(rows, label_column, path)
    groups = columns.group_columns(rows.drop(columns=label_column or []), path, spec)
    names = [as_path(name) for name in rows[id_column]]

    facts = pd.DataFrame({"path": _locate(names, root, path, reader.may_be_image)}, rows.index)
    facts["label"] = rows[label_column].map(tables.plain_integer) if label_column else ""
    if mask_column:
        facts["mask"] = rows[mask_column]
    if "split" in rows:
        facts["split"] = _splits(rows["split"], path)
    of_groups = {f"{key} (group)" if key in facts else key: list(values) for key, values in groups.items()}
    kept = _first_of_each_image(facts.assign(**of_groups), path)
    rows, facts = rows.iloc[kept], facts.iloc[kept]
    paths = facts["path"].tolist()

    origin, masks = f"the table {path.name}, with images in '{id_column}'", None
    not_attributes = {id_column, mask_column}
    if mask_column:
        origin += f" and masks in '{mask_column}'"
        masks = MaskFiles([root / image for image in paths], _mask_files(facts["mask"], path.parent))
    if reader.labels_are_targets:
        where = f"its columns of 0 and 1 ({listing(table.joined)})" if table.joined else f"'{label_column}'"
        origin += f" and labels in {where}"
        not_attributes.add(label_column)
    return Source(
        name=path.parent.name,
        location=str(path),
        ids=_ids([names[row] for row in kept]),
        labels=facts["label"].tolist(),
        images=ImageFiles(root, paths),
        classes=reader.declared_classes(table),
        paths=paths,
        root=root,
        origin=origin,
        groups={key: [values[row] for row in kept] for key, values in groups.items()},
        attributes={key: rows[key].tolist() for key in rows.columns if key not in not_attributes},
        splits=facts["split"].tolist() if "split" in facts else None,
        masks=masks,
    )


def _ids(names: Sequence[str]) -> list[str]:
    """The names without the user's own folders, and without suffixes unless those tell images apart."""
    short = without_shared_folders(names)
    bare = [without_suffix(name) for name in short]
    return bare if len(set(bare)) == len(bare) else short


def _files_named(names: Iterable[str], root: Path, may_be: Callable[[str], bool]) -> list[list[str]]:
    """For each name, the file with just that path below `root`, or else those whose paths end in it."""
    index = NameIndex(filter(may_be, find_images(root)))
    return [[name] if (root / name).is_file() else index.ending_in(name) for name in names]


def _mask_files(names: Iterable[str], root: Path) -> list[list[Path]]:
    return [[root / path for path in paths] for paths in _files_named(map(as_path, names), root, is_mask)]


def _locate(names: Sequence[str], root: Path, table: Path, may_be_image: Callable[[str], bool]) -> list[str]:
    """Each name's file, relative to `root`. A missing one keeps its name, and is reported as unreadable."""
    found = _files_named(names, root, may_be_image)
    if not any(found):
        raise InputError(
            f"None of the images in {table} is below {root}: {listing(names, 3)}. "
            "Unpack them, or name their column or folder: --id-column NAME, --images DIR"
        )
    for name, paths in zip(names, found, strict=True):
        if not all(_is_copy(root / paths[0], root / other) for other in paths[1:]):
            raise InputError(
                f"The id '{name}' of {table} fits different files: {listing(paths)}. "
                "Write paths in the table, or name the images' folder: --images DIR"
            )
    return [paths[0] if paths else name for name, paths in zip(names, found, strict=True)]


def _is_copy(first: Path, second: Path) -> bool:
    """Kaggle's HAM10000 has each folder again in lower case; those gigabytes are compared by size alone."""
    if str(first).lower() == str(second).lower():
        return first.stat().st_size == second.stat().st_size
    return filecmp.cmp(first, second, shallow=False)


def _first_of_each_image(facts: pd.DataFrame, path: Path) -> list[int]:
    """The positions of the rows that count: those that repeat an image must agree with its first."""
    distinct = facts.drop_duplicates()
    conflicts = distinct[distinct.duplicated("path", keep=False)].sort_values("path", kind="stable")
    if len(conflicts):
        differing = [name for name in facts.columns if (conflicts.groupby("path")[name].nunique() > 1).any()]
        raise FaultyFileError(
            f"{path} gives the same image another {listing(differing)} in rows {listing(conflicts.index)} "
            f"({listing(conflicts['path'].unique(), 3)}). Make those rows agree."
        )
    repeats = len(facts) - len(distinct)
    if repeats:
        note(
            f"{repeats:,} row(s) of {path.name} repeat an image and agree with its first. Each image "
            "counts once."
        )
    return list(map(int, facts.index.get_indexer(distinct.index)))


def _splits(column: "pd.Series[str]", path: Path) -> list[str]:
    for row, value in column.items():
        if value.lower() not in SPLIT_NAMES:
            raise FaultyFileError(f"{path}, row {row}: the split '{value}' is not train, val or test.")
    return [SPLIT_NAMES[value.lower()] for value in column]
