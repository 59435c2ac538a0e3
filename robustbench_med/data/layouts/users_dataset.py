"""The general way in: a dataset of the user's own, from FILE.py:NAME or from memory."""

import inspect
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.errors import InputError, listing, within
from robustbench_med.core.in_memory import is_in_memory
from robustbench_med.core.references import Reference, from_folder, users_code
from robustbench_med.core.storage import digest
from robustbench_med.data.images.files import ImageFiles
from robustbench_med.data.items.forms import parts_of
from robustbench_med.data.items.item import Item
from robustbench_med.data.items.pixels import is_picture
from robustbench_med.data.items.store import ItemImages, Place, read_items
from robustbench_med.data.layouts import label_table
from robustbench_med.data.limits import check_count
from robustbench_med.data.masks.files import MaskFiles
from robustbench_med.data.names import as_ids
from robustbench_med.data.source import SPLIT_NAMES, Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables import columns
from robustbench_med.data.targets.python_values import Labels, labels_of
from robustbench_med.tasks import DEFAULT_TASK

_NUMBER = "item_number"  # a column beside the items' own fields


def read(spec: Reading) -> Source | None:
    """FILE.py:NAME: a dataset of (image, label) or of dicts, a DataFrame, or a function that gives one."""
    reference = Reference.parse(spec.location)
    if reference is None:
        return None
    data = reference.load().value
    if inspect.isfunction(data) or inspect.isclass(data) or isinstance(data, partial):
        with users_code(f"{reference.short}()"):
            data = data()
    name = reference.name if is_in_memory(spec.location) else reference.short
    table = _as_label_table(data)
    if table is None:
        source = _read_items(data, name, spec)
    else:
        source = label_table.read_rows(tables.as_text(table, Path(name)), Path(name).absolute(), spec)
    if not is_in_memory(spec.location):
        return replace(source, name=name, location=from_folder(spec.location, Path()))
    # No place tells one object from another, so its images stand in for that.
    images = [str(file) for file in source.files] if source.files else source.images.stamp()
    return replace(source, name=name, location=f"{IN_MEMORY}:{digest(images)}")


def _as_label_table(data: Any) -> pd.DataFrame | None:
    """The label table that a DataFrame is, or that one for each split makes, unless it holds pixels."""
    if isinstance(data, Mapping) and data and all(str(key).lower() in SPLIT_NAMES for key in data):
        if not all(isinstance(part, pd.DataFrame) for part in data.values()):
            return None
        if len({frozenset(part.columns) for part in data.values()}) > 1:
            raise InputError("The DataFrames of the splits have different columns. Give each the same.")
        data = pd.concat([part.assign(split=split) for split, part in data.items()])
    if not isinstance(data, pd.DataFrame) or any(map(is_picture, data.head(1).to_numpy(object).flat)):
        return None
    return data


def _read_items(data: Any, name: str, spec: Reading) -> Source:
    if spec.images:
        raise InputError(f"The items of {name} hold their images, or their paths. Leave out --images.")
    with within(name), users_code("Opening it"):
        parts = parts_of(data)
    check_count(sum(part.count for part in parts), name)
    label_key = tables.column_key(spec.label_column or "label")
    places = [Place(part, index, name, label_key) for part in parts for index in range(part.count)]
    if not places:
        raise InputError(f"{name} has no items.")
    items = read_items(places)

    files = [item.image for item in items if isinstance(item.image, Path)]
    if 0 < len(files) < len(items):
        raise InputError(f"Some images of {name} are paths, and others are in memory. Give all in one form.")
    root = Path(os.path.commonpath([file.parent for file in files])) if files else None
    paths = [file.relative_to(root).as_posix() for file in files] if root else None

    fields = _fields(places, items, name)
    ids = _ids(fields, places, paths, spec)
    with within(name), users_code("Reading its labels"):
        labels = _labels(places, items, spec)
    masks = None
    if any(item.mask for item in items) and not spec.masks:
        candidates = [[item.mask] if item.mask else [] for item in items]
        masks = MaskFiles(files or list(map(Path, ids)), candidates, checks_images=bool(files))
    return Source(
        name=name,
        location=spec.location,
        ids=ids,
        labels=labels.texts,
        images=ImageFiles(root, paths) if root and paths else ItemImages(places, items),
        classes=labels.classes,
        task=labels.task,
        paths=paths,
        root=root,
        origin="its items",
        groups=columns.group_columns(fields, Path(name), spec),
        attributes={key: fields[key].tolist() for key in fields.columns if key not in ("id", _NUMBER)},
        splits=columns.splits_in(fields["split"], Path(name)) if "split" in fields else None,
        masks=masks,
        were_floats=any(item.were_floats for item in items),
    )


def _fields(places: Sequence[Place], items: Sequence[Item], name: str) -> pd.DataFrame:
    """A table of text with all that the items say beside their images and targets."""
    rows = []
    for place, item in zip(places, items, strict=True):
        split = place.part.split
        if split and SPLIT_NAMES.get(str(item.fields.get("split", split)).lower()) != split:
            raise InputError(f"{place} says that its split is {item.fields['split']}. Make the two agree.")
        number = f"{split}/{place.index:06d}".lstrip("/")  # as in a MedMNIST file
        rows.append({**item.fields, **({"split": split} if split else {}), _NUMBER: number})
    return tables.as_text(pd.DataFrame(rows, dtype=object), Path(name)).reset_index(drop=True)


def _ids(
    fields: pd.DataFrame, places: Sequence[Place], paths: Sequence[str] | None, spec: Reading
) -> list[str]:
    """The ids that the items state, else their files' names, else their numbers."""
    name, key = Path(places[0].data_name), "id"
    if spec.id_column:
        key = columns.named_column(list(fields.columns), spec.id_column, name, "--id-column")
    if key in fields:
        tables.check_filled(fields, key, name)
        ids = as_ids(fields[key].tolist())
        if len(set(ids)) < len(ids):  # each split may count from 0
            ids = [
                f"{place.part.split}/{image}".lstrip("/") for place, image in zip(places, ids, strict=True)
            ]
    else:
        ids = as_ids(paths) if paths else fields[_NUMBER].tolist()
    repeated = [image for image, count in Counter(ids).items() if count > 1]
    if repeated:
        raise InputError(
            f"{name} has several items for {listing(repeated, 3)}. Give each image once, with an id of its "
            "own. An id that images share belongs under the key patient."
        )
    return ids


def _labels(places: Sequence[Place], items: Sequence[Item], spec: Reading) -> Labels:
    """The items' labels. An index is named by its own split's classes, which may lack one of the others'."""
    has_masks = any(item.mask for item in items)
    read = [
        labels_of([item.label for _, item in alike], names, spec, has_masks=has_masks)
        for names, alike in groupby(zip(places, items, strict=True), lambda pair: pair[0].part.classes)
    ]
    if len(read) == 1:
        return read[0]
    if any(place.part.classes is None for place in places) or any(
        part.task is not DEFAULT_TASK for part in read
    ):
        raise InputError("The splits do not name the same classes. Give each the same `classes`.")
    return Labels([text for part in read for text in part.texts])
