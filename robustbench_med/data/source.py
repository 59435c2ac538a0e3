"""What a reader makes of a dataset, before any image is decoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from robustbench_med.data.images import Decoded
from robustbench_med.tasks import DEFAULT_TASK, Task


class ImageStore(Protocol):
    """The images of a source, in the order of its ids."""

    @property
    def stored_size(self) -> int | None:
        """The side of array data; None for image files."""

    @property
    def channels(self) -> int:
        """Of the pixels that `decode` yields."""

    def stamp(self) -> str:
        """Cheap to get, and different whenever an image has changed."""

    def decode(self, size: int) -> Iterator[Decoded | str]:
        """Each image or, for one that cannot be read, the reason."""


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
    groups: Sequence[Sequence[str]] = ()  # a column per kind (lesion, patient); "" is unknown
    splits: Sequence[str] | None = None  # where the data brings its own
    task: Task = DEFAULT_TASK


SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
