"""A dataset under the protocol: decoded, grouped and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustbench_med.data.cache import cached_images
from robustbench_med.data.classes import settle_classes
from robustbench_med.data.readers import read_source
from robustbench_med.data.spec import DEFAULT_SIZE, DataRecord, DataSpec, checked_size
from robustbench_med.data.splits import make_splits, merge_groups
from robustbench_med.errors import InputError, listing, unknown, warn
from robustbench_med.storage import digest

SPLITS = ("test", "val", "train", "all")


@dataclass(frozen=True)
class Dataset:
    record: DataRecord
    classes: tuple[str, ...]
    ordinal: bool
    ids: Sequence[str]
    labels: NDArray[np.int64]  # indices into `classes`
    groups: Sequence[str]
    splits: NDArray[np.str_]
    own_split: bool  # the data says which images are for testing
    content: NDArray[np.uint64]  # equal for identical images
    pixels: NDArray[np.uint8]  # N×C×size×size, mapped from the cache

    @property
    def size(self) -> int:
        return int(self.pixels.shape[-1])

    def rows(self, split: str, limit: int | None = None) -> NDArray[np.int64]:
        """A split's rows in the order of their ids. `limit` takes a fixed sample, not the first ones."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        rows = np.flatnonzero((self.splits == split) | (split == "all")).tolist()
        if not rows:
            cause = "Its own split has none" if self.own_split else "It has too few images or groups"
            raise InputError(
                f"{self.record.name} has no {split} images. {cause}; "
                f"it has {listing(np.unique(self.splits))} images only."
            )
        if limit is not None:
            rows = sorted(rows, key=lambda row: digest("limit", self.ids[row]))[:limit]
        return np.array(sorted(rows, key=self.ids.__getitem__), dtype=np.int64)

    def images(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self.pixels[rows])


def open_dataset(spec: DataSpec) -> Dataset:
    source = read_source(spec)
    classes = settle_classes(source, spec.classes, spec.ordinal)
    size = checked_size((source.images.stored_size or DEFAULT_SIZE) if spec.size is None else spec.size)
    cached = cached_images(source, size)

    groups = merge_groups(source.ids, [*source.groups, cached.content.tolist()])
    units = groups if spec.split_by == "group" else source.ids
    splits = make_splits(source.labels, units, spec.split_seed, source.splits)
    if spec.split_by == "image":
        _warn_of_leak(groups, splits)

    order = np.argsort(source.ids)
    facts = [source.ids, source.labels, groups, source.splits or [""] * len(order), cached.stored.tolist()]
    settled = {"location": source.location, "size": size}
    if spec.images:
        settled["images"] = str(Path(spec.images).resolve())
    index = {name: number for number, name in enumerate(classes)}
    return Dataset(
        record=DataRecord(
            name=source.name,
            spec=spec.model_copy(update=settled),
            fingerprint=digest([digest([column[row] for row in order]) for column in facts]),
            official=source.official,
            split_digest=digest(splits[order].tolist()),
        ),
        classes=classes,
        ordinal=spec.ordinal or source.ordinal,
        ids=source.ids,
        labels=np.array([index[label] for label in source.labels], dtype=np.int64),
        groups=groups,
        splits=splits,
        own_split=source.splits is not None,
        content=cached.content,
        pixels=cached.pixels,
    )


def _warn_of_leak(groups: Sequence[str], splits: NDArray[np.str_]) -> None:
    names = np.array(groups)
    leaked = np.isin(names[splits == "test"], names[splits == "train"])
    warn(
        f"Splitting by image: {leaked.sum():,} of {len(leaked):,} test images have another image of their "
        "lesion or patient in training. Such images make results look better than they are."
    )
