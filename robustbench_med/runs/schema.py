"""What a run folder holds. docs/formats.md describes it for users."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from robustbench_med.storage import Record, digest

FORMAT_VERSION = 1
SWEEP = "gaussian_sweep"  # the corruption whose severity is σ


class Protocol(Record):
    """What all cells of a run share. Fields that imported predictions cannot know are None."""

    origin: Literal["sweep", "import"]
    fingerprint: str | None = None  # of the whole dataset
    images: str  # a digest of the ids, labels and groups that were scored
    n: int
    classes: tuple[str, ...]
    ordinal: bool
    size: int | None = None
    decoder: int | None = None  # the revision of the code that decodes and resizes
    split: str | None = None
    limit: int | None = None
    seed: int | None = None  # of the corruptions
    backend: str | None = None
    device_type: str | None = None
    precision: str | None = None


class ModelRecord(Record):
    """A run knows a model by its name and training seed."""

    name: str
    seed: int | None = None
    weights: str | None = None  # a digest of all that determines its predictions
    details: dict[str, Any] = {}  # noqa: RUF012 - the checkpoint's header, or a module's preprocessing


class Slot(Record):
    """One model under one condition."""

    model: str
    seed: int | None
    corruption: str
    severity: int | float

    @property
    def condition(self) -> str:
        return condition_key(self.corruption, self.severity)

    def __str__(self) -> str:
        model = self.model if self.seed is None else f"{self.model} (seed {self.seed})"
        clean = self.corruption == "clean"
        return f"{model} on clean images" if clean else f"{model} under {self.corruption} {self.severity:g}"


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    protocol: Protocol
    data: dict[str, Any]  # where the images or the predictions came from
    models: tuple[ModelRecord, ...]
    planned: tuple[Slot, ...] = ()  # every slot ever asked for, so that an unfinished run shows
    conditions: dict[str, str] = {}  # noqa: RUF012 - a digest of how each was corrupted, by `Slot.condition`
    versions: dict[str, str]
    device: str | None = None


@dataclass(frozen=True)
class Cell:
    """A slot's predictions."""

    slot: Slot
    classes: tuple[str, ...]
    ids: list[str]
    groups: list[str]
    labels: NDArray[np.int64]  # indices into `classes`
    probabilities: NDArray[np.float64]
    extras: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)  # a value per image
    seen: bool = False  # the model met this corruption in training or calibration, by its run's manifest

    def sorted_by_id(self) -> "Cell":
        order = sorted(range(len(self.ids)), key=self.ids.__getitem__)
        ids, groups = [self.ids[row] for row in order], [self.groups[row] for row in order]
        extras = {name: values[order] for name, values in self.extras.items()}
        labels, probabilities = self.labels[order], self.probabilities[order]
        return replace(
            self, ids=ids, groups=groups, labels=labels, probabilities=probabilities, extras=extras
        )


def condition_key(corruption: str, severity: float) -> str:
    """A condition as manifests and calibrations name it."""
    return f"{corruption} {severity:.15g}"


def corruptions_named(name: str, known: Collection[str]) -> list[str]:
    """That one, or else those whose name it is without their last word."""
    return [name] if name in known else [each for each in known if each.rpartition("_")[0] == name != ""]


def images_digest(ids: Sequence[str], labels: NDArray[np.int64], groups: Sequence[str]) -> str:
    return digest(ids, labels.tolist(), groups)
