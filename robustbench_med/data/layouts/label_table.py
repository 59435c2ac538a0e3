"""A table of image ids and labels, with the images somewhere below one folder."""

from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.places import without_shared_folders
from robustbench_med.data.images.files import ImageFiles, find_images
from robustbench_med.data.masks.files import MaskFiles, is_mask
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.choice import choose_table
from robustbench_med.data.tables.columns import group_columns, id_column, label_column, load, mask_column
from robustbench_med.data.tables.image_lookup import PathIndex, as_path, locate, without_suffix


def read(spec: Reading) -> Source | None:
    """A CSV, Excel or Parquet table of image ids and labels, or the folder that holds it and the images."""
    location = Path(spec.location).resolve()
    if spec.as_released and not spec.trained and location.is_dir():
        return None  # a checkpoint that was trained from a table names that table, not its folder
    table = location if location.is_file() else choose_table(location, spec)
    return read_file(table, spec) if table else None


def read_file(path: Path, spec: Reading) -> Source:
    table = load(path, spec)
    of_ids, of_labels = id_column(table, path, spec), label_column(table, path, spec)
    for column in (of_ids, of_labels) if spec.task in (None, "classification") else (of_ids,):
        if empty := table.index[table[column] == ""].tolist():
            raise InputError(
                f"{path}: '{column}' is empty in row {listing(empty)}. Fill or delete those rows."
            )
    names = [as_path(name) for name in table[of_ids]]
    root = Path(spec.images).resolve() if spec.images else path.parent
    groups, of_masks = (
        group_columns(table.drop(columns=of_labels or []), path, spec),
        mask_column(table, spec),
    )
    found = locate(names, root, path, lambda each: spec.task != "segmentation" or not is_mask(each))
    facts = pd.DataFrame(
        {"path": found, "label": list(map(tables.plain_integer, table[of_labels])) if of_labels else ""}
        | ({"mask": table[of_masks]} if of_masks else {})
        | ({"split": _splits(table["split"], path)} if "split" in table else {}),
        table.index,
    )
    kept = _first_of_each_image(
        facts.assign(**{f"{name} (group)" if name in facts else name: groups[name] for name in groups}), path
    )
    names, facts = [names[row] for row in kept], facts.iloc[kept]
    outdated = list(table.attrs.get("outdated", ()))
    if (short := without_shared_folders(names)) != names and spec.by_revision_2:
        outdated.append("the images' ids are absolute paths")
    else:
        names = short
    ids, paths = [without_suffix(name) for name in names], facts["path"].tolist()
    labels = (
        f"its columns of 0 and 1 ({listing(marks)})"
        if (marks := table.attrs.get("marks"))
        else f"'{of_labels}'"
    )
    masks, origin = None, f"the table {path.name}, with images in '{of_ids}'"
    if of_masks:
        index = PathIndex(filter(is_mask, find_images(path.parent)))
        files = [
            [name] if (path.parent / name).is_file() else index.find(name)
            for name in map(as_path, facts["mask"])
        ]
        masks = MaskFiles(
            [root / each for each in paths], [[path.parent / each for each in own] for own in files]
        )
        origin += f" and masks in '{of_masks}'"
    is_dense = spec.task == "segmentation"
    return Source(
        masks=masks,
        outdated=outdated,
        classes=tuple(marks) if marks and spec.task == "multi-label" else None,
        name=path.parent.name,
        location=str(path),
        ids=ids if len(set(ids)) == len(ids) else names,
        labels=facts["label"].tolist(),
        images=ImageFiles(root, paths),
        paths=paths,
        root=root,
        origin=origin if is_dense else f"{origin} and labels in {labels}",
        groups={name: [values[row] for row in kept] for name, values in groups.items()},
        attributes={
            name: table[name].iloc[kept].tolist()
            for name in table.columns
            if name not in (of_ids, of_masks if is_dense else of_labels)
        },
        splits=facts["split"].tolist() if "split" in facts else None,
    )


def _first_of_each_image(facts: pd.DataFrame, path: Path) -> list[int]:
    """The positions of the rows that count: those that repeat an image must agree with its first."""
    distinct = facts.drop_duplicates()
    if len(conflicts := distinct[distinct.duplicated("path", keep=False)].sort_values("path", kind="stable")):
        differing = [name for name in facts.columns if (conflicts.groupby("path")[name].nunique() > 1).any()]
        raise InputError(
            f"{path} gives the same image another {listing(differing)} in rows {listing(conflicts.index)} "
            f"({listing(conflicts['path'].unique(), 3)}). Make those rows agree."
        )
    if repeats := len(facts) - len(distinct):
        note(
            f"{repeats:,} row(s) of {path.name} repeat an image and agree with its first. Each image "
            "counts once."
        )
    return list(map(int, facts.index.get_indexer(distinct.index)))


def _splits(column: "pd.Series[str]", path: Path) -> list[str]:
    for row, value in column.items():
        if value.lower() not in SPLIT_NAMES:
            raise InputError(f"{path}, row {row}: the split '{value}' is not train, val or test.")
    return [SPLIT_NAMES[value.lower()] for value in column]
