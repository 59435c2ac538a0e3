"""The checkpoint: one safetensors file that holds all that evaluation needs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.core.caveats import caveat
from robustbench_med.core.code_digests import is_checkable
from robustbench_med.core.errors import DamagedError, InputError
from robustbench_med.core.in_memory import is_held, is_in_memory
from robustbench_med.core.places import as_found, as_stored
from robustbench_med.core.references import Reference
from robustbench_med.core.storage import atomic_write, digest, parse_record
from robustbench_med.formats.header import FORMAT_VERSION, Header, UsersCode
from robustbench_med.formats.migrations.checkpoint import migrate_header, with_checksum
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.foundation.files import ModelFiles
from robustbench_med.models.networks.build import create_classifier
from robustbench_med.models.weights_file import read_metadata
from robustbench_med.options.inference import InferenceSettings
from robustbench_med.tasks import task_named

_HEADER_KEY = "robustmed"  # in the file's metadata
_TRAINED_ON = "robustmed/trained_on"  # the name of a tensor beside the weights


@dataclass(frozen=True)
class Checkpoint:
    """A trained model: its header, its weights, and which images it has learnt from."""

    header: Header
    weights: Mapping[str, Tensor]
    trained_on: NDArray[np.uint64]  # content hashes of the images that it was fitted on, to catch leaks
    code: UsersCode | None = None  # that of its own backbone, once the user has allowed it to run
    reading_caveats: tuple[str, ...] = ()  # those that were raised as it was read

    def save(self, path: Path) -> None:
        """Write the file, whole or not at all. The paths in its header start at its folder."""
        tensors = {name: tensor.contiguous() for name, tensor in self.weights.items()}
        tensors[_TRAINED_ON] = torch.from_numpy(np.unique(self.trained_on).view(np.int64))
        portable = self.header.with_paths(lambda place, content: as_stored(place, path.parent, content))
        fields = json.loads(portable.model_dump_json())
        fields["checksum"] = digest(fields, weights_digest(tensors))
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(fields)}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint, and refuse one that is not as it was written. No code of its own is run."""
        header = _read_header(path)
        weights = safetensors.torch.load_file(path)
        if not _is_whole(_stored_fields(path), weights):
            raise DamagedError(
                f"{path} is damaged: its content does not match its checksum. "
                "Copy it again, or remove it and train again."
            )
        trained_on = weights.pop(_TRAINED_ON).numpy().view(np.uint64)
        return cls(header, weights, trained_on)

    @classmethod
    def of_classifier(cls, classifier: NetworkClassifier) -> "Checkpoint":
        """The checkpoint of what `load_model` returned, with the weights that it has now."""
        assert classifier.origin is not None
        weights = {name: tensor.cpu() for name, tensor in classifier.network.state_dict().items()}
        whole = cls(classifier.origin.header, weights, classifier.origin.trained_on, classifier.origin.code)
        return whole._without_frozen_encoder() if whole.header.is_probe else whole

    def _without_frozen_encoder(self) -> "Checkpoint":
        """A probe with only its head. Its encoder will be read from its files, so an edit would be lost."""
        head = {name: tensor for name, tensor in self.weights.items() if name.startswith("head.")}
        probe = replace(self, weights=head)
        if weights_digest(probe.classifier().network.state_dict()) != weights_digest(self.weights):
            raise InputError(
                "The probe's frozen encoder was changed after load_model. Evaluate its `.network` as a model "
                "from elsewhere, or load it again."
            )
        return probe

    def with_code(self, name: object, *, trust: bool = False, backbone: str | None = None) -> "Checkpoint":
        """The checkpoint, with leave to run the user's code that builds its backbone, if it needs any.

        Args:
            name: the checkpoint's path or name, for messages.
            trust: run the code that the header names.
            backbone: FILE.py:NAME, to run in place of that. For a probe, where its encoder is now.
        """
        if self.header.is_probe and backbone and not Reference.parse(backbone):
            moved = self.header.architecture.model_copy(update={"source": ModelFiles.at(backbone).source})
            return replace(self, header=self.header.model_copy(update={"architecture": moved}))
        trained = self.header.code.get("backbone")
        if trained is None:
            return self
        if is_in_memory(trained.reference) and not backbone:
            if not is_held(trained.reference):
                raise InputError(
                    f"The network of {name} was a module in memory. Give one like it, as in "
                    "load_model(path, arch=module), or the code that builds it: --arch FILE.py:NAME"
                )
            return replace(self, code=trained)
        reference = Reference.parse(backbone or (trained.reference if trust else None))
        if not reference:
            raise InputError(
                f"The network of {name} is built by running {trained.reference}. "
                "If you trust that code, pass --trust, or say where it is now: --arch FILE.py:NAME"
            )
        if not (backbone or reference.path.is_file()):
            raise InputError(f"{name} needs {reference}, which is gone. Say where it is: --arch FILE.py:NAME")
        code = UsersCode(reference=str(reference), digest=reference.load().digest).as_recorded(trained)
        trained_model = Path(str(name)).name
        if not is_checkable(trained.digest):
            caveat(f"Whether {trained_model} was trained with {reference.short} as it is cannot be checked.")
        elif code.digest != trained.digest:
            caveat(
                f"{reference.short} is not the code that {trained_model} was trained with. It is used as it "
                "is."
            )
        return replace(self, code=code)

    def classifier(self, settings: InferenceSettings | None = None) -> NetworkClassifier:
        """The model on the CPU, ready to predict with these settings or its default ones."""
        header = self.header
        if header.architecture.kind == "own" and not self.code:
            raise InputError(f"The network is built by running {header.architecture.backbone}. Pass --trust.")
        with torch.random.fork_rng(devices=[]):  # building draws initial weights
            classifier = create_classifier(
                header.architecture,
                list(header.classes),
                preprocessing=header.preprocessing,
                settings=settings,
                code=Reference.parse(self.code.reference) if self.code else None,
            )
        frozen = classifier.network.state_dict() if header.is_probe else {}
        frozen = {name: tensor for name, tensor in frozen.items() if not name.startswith("head.")}
        try:
            classifier.network.load_state_dict({**self.weights, **frozen})
        except RuntimeError as error:
            if self.code:
                raise InputError(
                    f"The checkpoint's weights do not fit {self.code.reference}. Restore that code."
                ) from error
            library = "transformers" if "transformers" in header.versions else "timm"
            raise InputError(
                f"The checkpoint's weights do not fit this {library}'s {header.architecture.backbone}. "
                f"Install the {library} that wrote it, {header.versions[library]}."
            ) from error
        classifier.task, classifier.calibration = task_named(header.task), header.calibration
        classifier.network_key = self.network_key()
        classifier.encoder_key = self.encoder_digest() if self.encoder_weights() else None
        return classifier

    def encoder_weights(self) -> dict[str, Tensor]:
        """The weights of a dual-stream encoder, under their names in it; none for other networks."""
        return {
            name.removeprefix("encoder."): tensor
            for name, tensor in self.weights.items()
            if name.startswith("encoder.")
        }

    def encoder_digest(self) -> str:
        """A digest of all that determines a dual-stream encoder's output."""
        described = self.header.architecture.model_dump(exclude={"head"})
        return digest(
            described, self.header.preprocessing.model_dump(), weights_digest(self.encoder_weights())
        )

    def network_key(self) -> str:
        """A digest of all that determines the predictions before any calibration."""
        return replace(self, header=self.header.model_copy(update={"calibration": None})).identity()

    def identity(self) -> str:
        """A digest of all that determines the predictions."""
        described = self.header.model_dump(
            mode="json",
            include={"architecture", "preprocessing", "classes", "calibration"},
            exclude={"architecture": {"source"}},
            exclude_defaults=True,
        )
        users_code = [self.code.digest] if self.code else []
        return digest(described, weights_digest(self.weights), *users_code)


def is_checkpoint(path: Path) -> bool:
    """Whether a file is one of ours. One that is plainly no weights, such as a web page, is refused."""
    return path.is_file() and _HEADER_KEY in read_metadata(path)


def _stored_fields(path: Path) -> Any:
    metadata = read_metadata(path)
    if _HEADER_KEY not in metadata:
        raise InputError(f"{path} is not a robustmed checkpoint.")
    return json.loads(metadata[_HEADER_KEY])


def _read_header(path: Path) -> Header:
    try:
        fields = _stored_fields(path)
        if fields["format_version"] <= FORMAT_VERSION:  # a newer one gets its own message below
            fields = migrate_header(fields)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged or was not written by robustmed.") from error
    header = parse_record(Header, json.dumps(fields), FORMAT_VERSION, path)
    return header.with_paths(lambda place, content: as_found(place, path.resolve().parent, content))


def _is_whole(stored: dict[str, Any], tensors: Mapping[str, Tensor]) -> bool:
    weights = weights_digest(tensors)
    fields = dict(with_checksum(stored, weights))
    checksum = fields.pop("checksum", None)
    return _TRAINED_ON in tensors and checksum == digest(fields, weights)


def header_of(path: Path) -> Header | None:
    """The header of the checkpoint at `path`; None if there is no sound one."""
    try:
        return _read_header(path)
    except InputError:
        return None


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    """The SHA-256 of tensors' names and bytes, whatever their order, device and layout."""
    hasher = hashlib.sha256()
    for name in sorted(weights):
        hasher.update(name.encode())
        hasher.update(weights[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()
