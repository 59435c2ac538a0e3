"""What is in a dataset, and what in it would spoil a result."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, warn
from robustbench_med.core.groups import merge_groups
from robustbench_med.core.storage import atomic_write, exclusive_file
from robustbench_med.core.tables import csv_bytes
from robustbench_med.data.dataset import Dataset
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
    """Write a label table with the split. Its paths start at its own folder, so `--data` reads it too."""
    spec = data.record.spec
    if out.resolve() in [Path(table) for table in (spec.location, spec.metadata) if table]:
        raise InputError(f"{out} is the data's own table. Choose another: --out split.csv")
    out.parent.mkdir(parents=True, exist_ok=True)
    folder = out.parent.resolve()

    def relative(file: Path) -> str:
        return Path(os.path.relpath(file, folder)).as_posix()

    columns: dict[str, Any] = {"path": list(map(relative, data.files))} if data.files else {}
    columns["id"] = data.ids
    columns |= reader_of_task(data.task.name).as_columns(data, relative)
    columns |= {"group": data.groups, "split": data.splits}
    with exclusive_file(out), atomic_write(out) as file:
        file.write(csv_bytes(pd.DataFrame(columns).iloc[data.rows("all")]))
    note(f"Wrote {out}.")
