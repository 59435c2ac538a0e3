"""How a dataset is named and prepared. Checkpoints store these records."""

import re
from collections.abc import Callable, Mapping
from os import fspath
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import texts
from robustbench_med.core.references import Reference
from robustbench_med.core.storage import Record, validated

DEFAULT_SIZE = 224
MIN_SIZE = 8
MAX_SIZE = 2048
DEFAULT_FIT = "crop"
FITS = (DEFAULT_FIT, "squash", "pad")
PATH_KEYS = ("images", "metadata", "masks")  # beside `location`
# Of the rules for reading. Raise it with any rule that gives some data other pixels, ids, labels or groups.
REVISION = 3

Blank = Literal["absent", "unknown"]


def fit_pixels(key: str) -> str:
    """The part of a fit's key that says what it does to pictures, without that which names a user's code."""
    return key.partition("+")[0]


def checked_size(size: int) -> int:
    """The side of the protocol's images, if it is within the limits."""
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"The size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {size}. Check --size.")
    return size


class DataSpec(Record):
    """All that the user says about a dataset."""

    location: str
    size: int | None = None
    fit: str = DEFAULT_FIT  # one of `FITS`, or FILE.py:NAME
    split_seed: int = 0
    split_by: Literal["group", "image"] = "group"
    ordinal: bool = False
    grades: tuple[str, ...] | None = None  # all of them, lowest first; it implies `ordinal`
    skip_unreadable: bool = False
    images: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    group_pattern: str | None = None  # its first capture in an image's path is the patient
    metadata: str | None = None  # a second table, with the groups
    map_labels: dict[str, str] | None = None  # new names by old; `*` is every other label
    bit_depth: int | None = Field(default=None, ge=1, le=16)  # of the values in 16-bit files
    task: Literal["classification", "multi-label", "segmentation"] | None = None  # if unset, the data tells
    masks: str | None = None  # their folder; it implies segmentation
    uncertain: Literal["ignore", "absent", "present"] = "ignore"  # what a finding's −1 is
    blank: Blank | None = None  # what a finding's blank is

    @model_validator(mode="before")
    @classmethod
    def _keep_whole_images(cls, given: Any) -> Any:
        """Unless the user chooses a fit, a segmentation crops nothing away."""
        if isinstance(given, Mapping) and (given.get("masks") or given.get("task") == "segmentation"):
            if given.get("task") not in (None, "segmentation"):
                raise ValueError(f"Masks are for segmentation, not for {given['task']}. Leave out --masks")
            return {"fit": "squash", **given, "task": "segmentation"}
        return given

    @field_validator("fit")
    @classmethod
    def _known_fit(cls, given: str) -> str:
        if given not in FITS and not Reference.parse(given):
            raise ValueError(f"Give --fit {', '.join(FITS)} or FILE.py:NAME")
        return given

    @field_validator("map_labels", mode="before")
    @classmethod
    def _pairs(cls, given: object) -> object:
        """Read `old=new,...`, in which an old name may hold commas, and take numbers for names."""
        if isinstance(given, Mapping):
            return {str(old): str(new) for old, new in given.items()}
        if not isinstance(given, str):
            return given
        pairs = [(old.strip(), new.strip()) for old, new in re.findall(r"([^=]+)=([^,=]+)(?:,|$)", given)]
        whole = re.fullmatch(r"([^=]+=[^,=]+(,|$))+", given) and all(old and new for old, new in pairs)
        if not whole or len(dict(pairs)) < len(pairs):
            raise ValueError("Name each old label once, as in --map-labels 'mel=melanoma,*=other'")
        return dict(pairs)


class Reading(DataSpec):
    """What readers get: the user's word, and how the data of the model to be tested was read."""

    trained: DataSpec | None = None


def data_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Check the data options that a user set, as `DataSpec` holds them. A flag that is off is unset."""
    options = {key: value for key, value in keywords.items() if value is not None and value is not False}
    if "grades" in options:
        options["grades"] = texts(options["grades"])
    options |= {key: fspath(options[key]) for key in PATH_KEYS if key in options}
    return validated(DataSpec, {"location": "", **options}, "data").model_dump(include=set(options))


class DataRecord(Record):
    """Enough to open a dataset again, and to tell whether it is still the same."""

    name: str
    spec: DataSpec
    fingerprint: str  # of ids, labels, groups, own split, the files' bytes, and how those are decoded
    split_digest: str  # of which image is in which split
    skipped: dict[str, str] = Field(default={}, exclude=True)  # why each image could not be read, by id
    skipped_count: int = 0  # all that is stored of those, since a file's name may be a patient's
    official: str | None = None  # the official MedMNIST file that it is, such as `dermamnist_224`
    revision: int = 1  # of the rules that it was read by; see `REVISION`
    fit: str = DEFAULT_FIT  # the fit's name or, if it is the user's own, its digest

    @model_validator(mode="before")
    @classmethod
    def _count_skipped(cls, given: Any) -> Any:
        return (
            {"skipped_count": len(given.get("skipped", ())), **given} if isinstance(given, Mapping) else given
        )

    def with_paths(self, change: Callable[[str, str], str]) -> "DataRecord":
        """The record with `change` applied to each path of its spec. It gets the fingerprint too."""
        paths = {key: getattr(self.spec, key) for key in ("location", "fit", *PATH_KEYS)}
        changed = {key: change(path, self.fingerprint) for key, path in paths.items() if path}
        return self.model_copy(update={"spec": self.spec.model_copy(update=changed)})

    def identity(self) -> tuple[object, ...]:
        """A value that is equal for the same images, labels, split, size and fit, wherever they are."""
        fit = () if self.fit == DEFAULT_FIT else (self.fit,)
        return self.fingerprint, self.split_digest, self.spec.size, *fit
