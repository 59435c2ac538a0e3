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
from robustbench_med.data.masks.files import MISSING, WRONG_SIZE
from robustbench_med.data.splits import check_validation_size


def audit(data: Dataset) -> dict[str, Any]:
    """Count and check a dataset. Each finding is a list of sets of image ids, or None if it is unknown."""
    usable = data.rows("all").tolist()

    def sets(keys: Sequence[object]) -> list[list[int]]:
        members = defaultdict(list)
        for row in usable:
            members[keys[row]].append(row)
        return [rows for rows in members.values() if len(rows) > 1]

    def named(found: list[list[int]], differing: Sequence[object] | None = None) -> list[list[str]]:
        kept = [rows for rows in found if differing is None or len({differing[row] for row in rows}) > 1]
        return [[data.ids[row] for row in rows] for rows in kept]

    check_validation_size(int((data.splits == "val").sum()))
    if "train" in data.splits and "val" not in data.splits:
        warn(f"{data.record.name} has too few images or groups for a validation split, which `train` needs.")
    stated_groups = merge_groups(data.ids, [data.ids, *data.group_columns])
    splits, labels = data.splits.tolist(), data.masks.digests if data.masks else data.label_texts
    identical, has_class = sets(data.content.tolist()), data.task.classes_in(data.labels, data.classes)
    found = {
        "name": data.record.name,
        "images": len(usable),
        "groups": len({stated_groups[row] for row in usable}),
        "own_split": data.own_split,
        "fingerprint": data.record.fingerprint,
        "counts": {
            split: dict(zip(data.classes, has_class[data.splits == split].sum(axis=0).tolist(), strict=True))
            for split in ("train", "val", "test")
            if split in splits
        },
        "groups_across_splits": named(sets(stated_groups), splits)
        if any(map(any, data.group_columns))
        else None,
        "caveats": [*data.caveats, *filter(None, [data.leak])],
        "identical": named(identical),
        "identical_across_splits": named(identical, splits),
        "identical_with_conflicting_labels": named(identical, labels),
        "unreadable": data.record.skipped,
    }
    if data.masks:
        for key, words in (("missing_masks", MISSING), ("wrongly_sized_masks", WRONG_SIZE)):
            found[key] = [image for image, reason in data.record.skipped.items() if words in reason]
        found["empty_masks"] = [data.ids[row] for row in usable if not has_class[row, 1:].any()]
    return found


def write_split(data: Dataset, out: Path) -> None:
    """Write a label table with the split. Its paths start at its own folder, so `--data` reads it too."""
    if out.resolve() in (
        Path(each) for each in (data.record.spec.location, data.record.spec.metadata) if each
    ):
        raise InputError(f"{out} is the data's own table. Choose another: --out split.csv")
    out.parent.mkdir(parents=True, exist_ok=True)
    folder = out.parent.resolve()

    def relative(file: Path) -> str:
        return Path(os.path.relpath(file, folder)).as_posix()

    columns: dict[str, Any] = {"path": list(map(relative, data.files))} if data.files else {}
    columns["id"] = data.ids
    if data.masks:
        columns |= (
            {"mask": [relative(own[0]) if own else "" for own in data.masks.files]}
            if data.masks.files
            else {}
        )
    elif data.task.exclusive:
        columns["label"] = [data.classes[each] for each in data.labels]
    else:
        columns |= zip(data.classes, data.labels.T, strict=True)
    columns |= {"group": data.groups, "split": data.splits}
    with exclusive_file(out), atomic_write(out) as file:
        file.write(csv_bytes(pd.DataFrame(columns).iloc[data.rows("all")]))
    note(f"Wrote {out}.")
