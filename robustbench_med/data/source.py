"""What a reader makes of a dataset, before any image is decoded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from robustbench_med.data.images.files import Decoded
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.images.original import Original
from robustbench_med.tasks import DEFAULT_TASK, Task


class ImageStore(Protocol):
    """The images of a source, in the order of its ids."""

    @property
    def stored_size(self) -> int | None:
        """The side of array data; None for image files."""

    @property
    def channels(self) -> int:
        """Of the pixels that `decode` yields with a built-in fit."""

    @property
    def bears_threads(self) -> bool:
        """Whether several threads may call `original` at once."""

    def original(self, row: int, bit_depth: int | None) -> Original:
        """One image at its own size and depth."""

    def in_hounsfield(self, row: int) -> bool:
        """Whether that image's values are Hounsfield units. It is cheap to get."""

    def spacing(self, row: int) -> float | None:
        """The side of that image's pixels in mm, if its file states it. It is cheap to get."""

    def stamp(self) -> str:
        """Cheap to get, and different whenever an image has changed."""

    def decode(self, fit: Fit, bit_depth: int | None) -> Iterator[Decoded | str]:
        """Each image or, for one that cannot be read, the reason."""

    def can_read(self, row: int, bit_depth: int | None) -> bool:
        """Whether an image that could not be read can be now, as after a decoder is installed."""


class ArrayStore:
    """What the `ImageStore`s of 8-bit arrays have in common."""

    bears_threads = False

    def in_hounsfield(self, row: int) -> bool:
        return False

    def spacing(self, row: int) -> float | None:
        return None

    def can_read(self, row: int, bit_depth: int | None) -> bool:
        return True


class MaskStore(Protocol):
    """The masks of a source, in the order of its ids."""

    def stamp(self) -> str:
        """Cheap to get, and different whenever a mask has changed."""

    def read(self, row: int) -> NDArray[np.int32]:
        """A mask's values, at its image's size. A `MaskError` says why there are none."""


@dataclass(frozen=True)
class Source:
    """All that a layout's reader yields. Each sequence has an entry for each image.

    The first five fields are enough. Mapping labels, finding patients, fitting, caching and splitting are
    done afterwards, in the same way for every layout.
    """

    name: str
    location: str  # opens the source again from any working directory
    ids: Sequence[str]
    labels: Sequence[str]  # as text. An image's findings are joined, as in `Edema|Mass`
    images: ImageStore
    classes: tuple[str, ...] | None = None  # where the layout declares them
    ordinal: bool = False
    official: str | None = None  # see `DataRecord`
    paths: Sequence[str] | None = None  # of image files, below `root`
    root: Path | None = None
    origin: str = "its own labels"  # where the labels are from, in words
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; "" is unknown
    has_patients: bool = True  # False for drawings, which are independent without any groups
    attributes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a table's other columns
    splits: Sequence[str] | None = None  # where the data brings its own
    task: Task = DEFAULT_TASK  # where the layout leaves no doubt of it; else --task decides
    masks: MaskStore | None = None  # where the layout names them. Then `labels` only stratify the split
    mask_names: Mapping[int, str] = field(default_factory=dict)  # the classes of their values, if declared
    has_metadata: bool = False  # the layout has joined --metadata itself, to get the labels
    were_floats: bool = False  # the images came from 0 to 1, as a model may take them

    @property
    def files(self) -> list[Path] | None:
        """Each image's file; None if the images are arrays."""
        if self.root is None or self.paths is None:
            return None
        return [self.root / path for path in self.paths]

    def joined_findings(self) -> dict[str, list[str]]:
        """The findings in each label such as `Edema|Mass`. Other signs count if each part is a label too."""
        labels, joined = set(self.labels) - set(self.classes or ()), {}
        for label in sorted(labels):
            parts = [part.strip() for part in re.split("[|;,+]", label)]
            if len(parts) > 1 and all(parts) and ("|" in label or set(parts) <= labels):
                joined[label] = parts
        return joined


SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_named_in(name: str) -> str | None:
    """The one split that a word of a file's or a folder's name stands for, if there is one.

    Example:
        >>> split_named_in("RFMiD_Validation_Labels"), split_named_in("train_val"), split_named_in("latest")
        ('val', None, None)
    """
    splits = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None
