"""What is in a dataset, and what in it would spoil a result."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from robustbench_med.core.groups import merge_groups
from robustbench_med.data.dataset import Dataset


def audit(data: Dataset) -> dict[str, Any]:
    """Count and check a dataset. Each finding is a list of sets of image ids."""
    usable = data.rows("all").tolist()

    def sets(keys: Sequence[object]) -> list[list[int]]:
        members = defaultdict(list)
        for row in usable:
            members[keys[row]].append(row)
        return [rows for rows in members.values() if len(rows) > 1]

    def named(found: list[list[int]], differing: Sequence[object] | None = None) -> list[list[str]]:
        kept = [rows for rows in found if differing is None or len({differing[row] for row in rows}) > 1]
        return [[data.ids[row] for row in rows] for rows in kept]

    stated_groups = merge_groups(data.ids, [data.ids, *data.group_columns])
    splits, labels = data.splits.tolist(), data.labels.tolist()
    identical, counts = sets(data.content.tolist()), Counter(zip(splits, labels, strict=True))
    return {
        "name": data.record.name,
        "images": len(usable),
        "groups": len({stated_groups[row] for row in usable}),
        "own_split": data.own_split,
        "fingerprint": data.record.fingerprint,
        "counts": {
            split: {name: counts[split, index] for index, name in enumerate(data.classes)}
            for split in ("train", "val", "test")
            if split in splits
        },
        "groups_across_splits": named(sets(stated_groups), splits),
        "identical": named(identical),
        "identical_across_splits": named(identical, splits),
        "identical_with_conflicting_labels": named(identical, labels),
        "unreadable": data.record.skipped,
    }
