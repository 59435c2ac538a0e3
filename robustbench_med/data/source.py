"""What a reader makes of a dataset, before any image is decoded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from robustbench_med.data.images.decode import PixelRules
from robustbench_med.data.images.files import Decoded
from robustbench_med.data.images.fit import Fit
from robustbench_med.tasks import DEFAULT_TASK, Task


class ImageStore(Protocol):
    """The images of a source, in the order of its ids."""

    @property
    def stored_size(self) -> int | None:
        """The side of array data; None for image files."""

    @property
    def channels(self) -> int:
        """Of the pixels that `decode` yields with a built-in fit."""

    def stamp(self) -> str:
        """Cheap to get, and different whenever an image has changed."""

    def decode(self, fit: Fit, rules: PixelRules) -> Iterator[Decoded | str]:
        """Each image or, for one that cannot be read, the reason."""

    def can_read(self, row: int, rules: PixelRules) -> bool:
        """Whether an image that could not be read can be now, as after a decoder is installed."""


class MaskStore(Protocol):
    """The masks of a source, in the order of its ids."""

    def stamp(self) -> str:
        """Cheap to get, and different whenever a mask has changed."""

    def read(self, row: int) -> NDArray[np.int32]:
        """A mask's values, at its image's size. A `MaskError` says why there are none."""


@dataclass(frozen=True)
class Source:
    name: str
    location: str  # opens the source again from any working directory
    ids: Sequence[str]
    labels: Sequence[str]
    images: ImageStore
    classes: tuple[str, ...] | None = None  # where the layout declares them
    ordinal: bool = False
    official: str | None = None  # see `DataRecord`
    paths: Sequence[str] | None = None  # of image files, below `root`
    root: Path | None = None
    origin: str = "its own labels"  # where the labels are from, in words
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column; "" is unknown
    attributes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a table's other columns
    outdated: Sequence[str] = ()  # what was read otherwise than today, because `as_released` asked for it
    splits: Sequence[str] | None = None  # where the data brings its own
    task: Task = DEFAULT_TASK
    masks: MaskStore | None = None  # where the layout names them. Then `labels` only stratify the split
    mask_names: Mapping[int, str] = field(default_factory=dict)  # the classes of their values, if declared


SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
