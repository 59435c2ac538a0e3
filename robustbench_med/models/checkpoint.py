"""The checkpoint: one safetensors file that holds all that evaluation needs."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.data.spec import DataRecord
from robustbench_med.devices import pick_device
from robustbench_med.errors import InputError
from robustbench_med.models.calibration import Calibration
from robustbench_med.models.classifier import Classifier, NetworkClassifier, Preprocessing
from robustbench_med.models.diffusion_classifier import DiffusionClassifier, Sampling
from robustbench_med.models.networks import Architecture
from robustbench_med.models.weights_file import diagnose
from robustbench_med.storage import Record, atomic_write, digest, parse_record

FORMAT_VERSION = 1
_KEY = "robustmed"
_TRAINED_ON = "robustmed/trained_on"


class EncoderRecord(Record):
    """Which encoder a diffusion classifier holds."""

    digest: str  # equal for checkpoints that hold the same one
    taken_from: str | None  # the file name of the checkpoint given as --encoder
    taken_digest: str | None = None  # of that one's encoder, which differs from `digest` after fine-tuning
    recipe: dict[str, Any]  # the keys that only its training used
    val_accuracy: float  # of its global prior


class Header(Record):
    """The checkpoint's metadata."""

    format_version: int = FORMAT_VERSION
    method: str
    recipe: dict[str, Any]
    job: str  # a digest of the recipe, seed and data, by which a repeated command knows its checkpoint
    seed: int
    architecture: Architecture
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    ordinal: bool
    data: DataRecord
    epoch: int  # of the last stage, whose weights these are; from 1
    history: list[dict[str, Any]]
    encoder: EncoderRecord | None = None
    augmented_with: tuple[str, ...] = ()  # the corruptions that any of its weights were trained on
    calibration: Calibration | None = None
    versions: dict[str, str]


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    weights: Mapping[str, Tensor]
    trained_on: NDArray[np.uint64]  # content hashes of the images that it was fitted on, to catch leaks

    def save(self, path: Path) -> None:
        tensors = {name: tensor.contiguous() for name, tensor in self.weights.items()}
        tensors[_TRAINED_ON] = torch.from_numpy(np.unique(self.trained_on).view(np.int64))
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(tensors, {_KEY: self.header.model_dump_json()}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        header = _read_header(path)
        weights = safetensors.torch.load_file(path)
        trained_on = weights.pop(_TRAINED_ON).numpy().view(np.uint64)
        return cls(header, weights, trained_on)

    def classifier(self, sampling: Sampling | None = None) -> NetworkClassifier:
        with torch.random.fork_rng(devices=[]):  # building draws initial weights
            network = self.header.architecture.build()
        try:
            network.load_state_dict(self.weights)
        except RuntimeError as error:
            raise InputError(
                f"The checkpoint's weights do not fit this timm's {self.header.architecture.backbone}. "
                f"Install the timm that wrote it, {self.header.versions['timm']}."
            ) from error
        header = self.header
        classifier = header.architecture.classifier(
            network, header.preprocessing, list(header.classes), sampling or Sampling()
        )
        classifier.calibration = header.calibration
        classifier.network_key = replace(
            self, header=header.model_copy(update={"calibration": None})
        ).identity()
        if isinstance(classifier, DiffusionClassifier):
            classifier.encoder_key = self.encoder_digest()
        return classifier

    def encoder_weights(self) -> dict[str, Tensor]:
        prefix = "encoder."
        return {name.removeprefix(prefix): w for name, w in self.weights.items() if name.startswith(prefix)}

    def encoder_digest(self) -> str:
        """Of all that determines a dual-stream encoder's output."""
        described = self.header.architecture.model_dump(exclude={"head"})
        return digest(
            described, self.header.preprocessing.model_dump(), weights_digest(self.encoder_weights())
        )

    def identity(self) -> str:
        """A digest of all that determines the predictions."""
        described = self.header.model_dump(
            mode="json",
            include={"architecture", "preprocessing", "classes", "calibration"},
            exclude_defaults=True,
        )
        return digest(described, weights_digest(self.weights))


def is_checkpoint(path: Path) -> bool:
    return path.is_file() and _KEY in diagnose(path)


def _read_header(path: Path) -> Header:
    if _KEY not in (metadata := diagnose(path)):
        raise InputError(
            f"{path} is not a robustmed checkpoint. Only `evaluate` takes models trained elsewhere."
        )
    return parse_record(Header, metadata[_KEY], FORMAT_VERSION, path)


def header_of(path: Path) -> Header | None:
    """None if there is no sound checkpoint there."""
    try:
        return _read_header(path)
    except InputError:
        return None


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name in sorted(weights):
        hasher.update(name.encode())
        hasher.update(weights[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()


def load_model(path: str | os.PathLike[str], *, device: str = "cpu") -> Classifier:
    """The classifier in a checkpoint, with `.classes` and `.predict(images)`. Needs no network access."""
    return Checkpoint.load(Path(path)).classifier().to(pick_device(device))
