"""What is in a dataset, and what in it would spoil a result."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.classes import sorted_classes
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, warn
from robustbench_med.core.groups import merge_groups
from robustbench_med.core.keywords import flag_of
from robustbench_med.core.storage import atomic_write, exclusive_file
from robustbench_med.core.tables import csv_bytes
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.images.fit import BuiltInFit
from robustbench_med.data.layouts import audit_table
from robustbench_med.data.layouts.registry import read_source
from robustbench_med.data.spec import DEFAULT_SIZE, DataSpec, Reading
from robustbench_med.data.splits import check_validation_size
from robustbench_med.data.targets.registry import reader_of_task


def audit(data: Dataset) -> dict[str, Any]:
    """Count and check a dataset. The keys are those of `robustmed audit --json`.

    A finding such as `identical` is a list of sets of image ids. It is None where it cannot be known.
    """
    rows, splits, reader = data.rows("all").tolist(), data.splits.tolist(), reader_of_task(data.task.name)
    check_validation_size(splits.count("val"))
    if "train" in splits and "val" not in splits:
        warn(f"{data.record.name} has too few images or groups for a validation split, which `train` needs.")

    def sharing(values: Sequence[object], but_not: Sequence[object] | None = None) -> list[list[str]]:
        """The sets of two or more images with one value; with `but_not`, only those that differ in that."""
        rows_by_value = defaultdict(list)
        for row in rows:
            rows_by_value[values[row]].append(row)
        sets = [members for members in rows_by_value.values() if len(members) > 1]
        if but_not is not None:
            sets = [members for members in sets if len({but_not[row] for row in members}) > 1]
        return [[data.ids[row] for row in members] for members in sets]

    stated_groups = merge_groups(data.ids, [data.ids, *data.group_columns])  # without joining copies
    has_groups = any(any(column) for column in data.group_columns)
    content, has_class = data.content.tolist(), data.task.classes_in(data.labels, data.classes)
    return {
        "name": data.record.name,
        "images": len(rows),
        "groups": len({stated_groups[row] for row in rows}),
        "own_split": data.own_split,
        "fingerprint": data.record.fingerprint,
        "counts": {
            split: dict(zip(data.classes, has_class[data.splits == split].sum(axis=0).tolist(), strict=True))
            for split in ("train", "val", "test")
            if split in splits
        },
        "groups_across_splits": sharing(stated_groups, but_not=splits) if has_groups else None,
        "caveats": [*data.caveats, *filter(None, [data.leak])],
        "identical": sharing(content),
        "identical_across_splits": sharing(content, but_not=splits),
        "identical_with_conflicting_labels": sharing(content, but_not=reader.target_keys(data)),
        "unreadable": data.record.skipped,
        **reader.audit(data),
    }


def write_split(data: Dataset, out: Path) -> None:
    """Write a label table with the split, which `--data` reads as the same images, ids, targets and groups.

    Its paths start at its own folder. Images and masks that have no file of their own are saved beside it.
    """
    spec = data.record.spec
    if out.resolve() in [Path(table) for table in (spec.location, spec.metadata) if table]:
        raise InputError(f"{out} is the data's own table. Choose another: --out split.csv")
    out.parent.mkdir(parents=True, exist_ok=True)
    files, rows = audit_table.SavedFiles(out), data.rows("all")
    with exclusive_file(out):
        paths = list(map(files, data.files)) if data.files else _saved_images(data, files)
        columns: dict[str, Any] = {"path": paths, "id": data.ids}
        columns |= reader_of_task(data.task.name).as_columns(data, files)
        columns |= {"group": data.groups, "split": data.splits, **_group_columns(data)}
        columns[audit_table.ID] = data.ids
        if "label" in columns:  # and else the targets' own columns give the classes
            labels = sorted_classes({columns["label"][row] for row in rows})
            if data.ordinal or data.classes != labels:
                key = audit_table.GRADES if data.ordinal else audit_table.CLASSES
                columns[key] = json.dumps(data.classes, ensure_ascii=False)
        with atomic_write(out) as file:
            file.write(csv_bytes(pd.DataFrame(columns).iloc[rows]))
    saved = f", and the pictures that it names in {files.folder}" if files.folder.is_dir() else ""
    note(f"Wrote {out}{saved}. To read it: {shlex.join(['--data', str(out), *_options_to_repeat(spec)])}")


def _group_columns(data: Dataset) -> dict[str, Sequence[str]]:
    """What `group` sums up, as far as it is known: the lesions, the patients and the identical images."""
    content = ["" if split == "" else pixels for pixels, split in zip(data.content, data.splits, strict=True)]
    first_copies = merge_groups(data.ids, [content])
    copies = Counter(first_copies)
    columns = {
        "lesion": data.lesions,
        "patient": data.patients,
        audit_table.COPY_OF: [f"image {first}" if copies[first] > 1 else "" for first in first_copies],
    }
    return {key: values for key, values in columns.items() if any(values)}


def _options_to_repeat(spec: DataSpec) -> list[str]:
    """The options that a table cannot hold, where they are not the defaults, as words of a command."""
    defaults = DataSpec(location=spec.location, task=spec.task, size=DEFAULT_SIZE)
    keys = [key for key in ("size", "fit", "bit_depth") if getattr(spec, key) != getattr(defaults, key)]
    keys = ["task", *keys] if spec.task else keys
    return [word for key in keys for word in (flag_of(key), str(getattr(spec, key)))]


class _Unchanged(BuiltInFit):
    """Leaves an image at its own size."""

    def __call__(self, image: Image.Image, values: NDArray[Any] | None = None) -> NDArray[np.uint8]:
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _saved_images(data: Dataset, files: audit_table.SavedFiles) -> list[str]:
    """Save images that are arrays, as they are before any fit, and give their paths."""
    spec = data.record.spec
    with quietly(), collected_caveats():  # all was said when the data was opened
        images = read_source(Reading(**dict(spec))).images.decode(_Unchanged(data.size), spec.bit_depth)
    return [
        "" if isinstance(image, str) else files.save("images", row, image.pixels.transpose(1, 2, 0))
        for row, image in enumerate(images)
    ]
