"""How a dataset is named and prepared. Checkpoints store these records."""

from collections.abc import Mapping
from os import fspath
from typing import Any, Literal

from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import texts
from robustbench_med.core.storage import Record, validated

DEFAULT_SIZE = 224
MIN_SIZE = 8
MAX_SIZE = 2048


def checked_size(size: int) -> int:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"The size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {size}.")
    return size


class DataSpec(Record):
    """All that the user says about a dataset."""

    location: str
    size: int | None = None
    split_seed: int = 0
    split_by: Literal["group", "image"] = "group"
    ordinal: bool = False
    grades: tuple[str, ...] | None = None  # all of them, lowest first; it implies `ordinal`
    skip_unreadable: bool = False
    images: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None


def data_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Check the data options that a user set, as `DataSpec` holds them. A flag that is off is unset."""
    options = {key: value for key, value in keywords.items() if value is not None and value is not False}
    if "grades" in options:
        options["grades"] = texts(options["grades"])
    if "images" in options:
        options["images"] = fspath(options["images"])
    return validated(DataSpec, {"location": "", **options}, "data").model_dump(include=set(options))


class DataRecord(Record):
    """Enough to open a dataset again, and to tell whether it is still the same."""

    name: str
    spec: DataSpec
    fingerprint: str  # of ids, labels, groups, own split and image contents
    split_digest: str  # of which image is in which split
    skipped: dict[str, str] = {}  # noqa: RUF012 - why each image that was left out could not be read, by id
    official: str | None = None  # the official MedMNIST file that it is, such as `dermamnist_224`

    def identity(self) -> tuple[object, ...]:
        """A value that is equal for the same images, labels, split and size, wherever they are."""
        return self.fingerprint, self.split_digest, self.spec.size
