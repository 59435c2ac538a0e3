"""The models of an evaluation: their sources as they were read, and the models once they are loaded."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.keywords import given, texts
from robustbench_med.core.storage import digest, validated
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.checkpoint import Checkpoint, is_checkpoint
from robustbench_med.models.classifier import Model, NetworkClassifier
from robustbench_med.models.foreign.classifier import ForeignClassifier
from robustbench_med.models.foreign.load import load_foreign, short_name
from robustbench_med.models.foreign.spec import Foreign, ForeignOptions
from robustbench_med.records.inference import INFERENCE_KEYS, InferenceSettings, check_all_apply
from robustbench_med.runs.schema import ModelRecord


class NamedModel(NamedTuple):
    """A model as a user gives it: what --model takes, what `load_model` returns, or a module."""

    model: object
    name: str | None = None


@dataclass(frozen=True)
class ModelSource:
    """A checkpoint or a foreign model, under the name that its results will have."""

    name: str
    model: Checkpoint | Foreign
    settings: InferenceSettings = field(default_factory=InferenceSettings)
    edited: bool = False  # its weights were changed after `load_model`, so it is no seed of its recipe

    @classmethod
    def of_checkpoint(cls, name: str, checkpoint: Checkpoint, options: Mapping[str, Any]) -> "ModelSource":
        """The checkpoint with those of a user's inference options that its architecture takes."""
        settings = checkpoint.header.architecture.inference_type.among(options)
        if checkpoint.header.calibration and (changes := settings.changes()):
            raise InputError(
                f"{name} was calibrated for the default sampling, so {listing(changes)} cannot change."
            )
        return cls(name, checkpoint, settings)

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of its outputs, if it knows them."""
        return self.model.header.classes if isinstance(self.model, Checkpoint) else self.model.facts.classes

    @property
    def checkpoint(self) -> Checkpoint:
        """For commands that take nothing else."""
        assert isinstance(self.model, Checkpoint)
        return self.model

    def checkpoint_record(self) -> ModelRecord:
        """What a run keeps of a checkpoint that predicts with these settings."""
        weights = digest(self.checkpoint.identity(), self.settings.changes())
        record = ModelRecord.of_checkpoint(self.name, self.checkpoint.header, weights, self.settings.record())
        return record.model_copy(update={"views": ("edited",)}) if self.edited else record


@dataclass(frozen=True)
class LoadedModel:
    """A model on its device, ready to predict."""

    source: ModelSource
    record: ModelRecord
    classifier: Model

    @property
    def network_classifier(self) -> NetworkClassifier:
        """For commands that look inside the network, and so take only checkpoints."""
        assert isinstance(self.classifier, NetworkClassifier)
        return self.classifier


def take_sources(
    models: Sequence[NamedModel], keywords: dict[str, Any], device: torch.device, *, foreign: bool = False
) -> list[ModelSource]:
    """Read the models, with the options that it takes out of a command's. Only `foreign` allows others'."""
    inference = given(**{key: keywords.pop(key, None) for key in INFERENCE_KEYS})
    options = None
    if foreign:
        said = given(**{key: keywords.pop(key, None) for key in ForeignOptions.model_fields})
        options = validated(ForeignOptions, said | given(classes=texts(said.get("classes"))), "model")
    models = list({(_identity(each.model), each.name): each for each in models}.values())
    read = [_read(each.model, options, device) for each in models]
    described = options.model_dump(exclude_defaults=True, exclude={"trust"}) if options else {}
    if described and not any(isinstance(model, Foreign) for model in read):
        raise InputError(f"A robustmed checkpoint knows its own {listing(described)}. Leave that option out.")
    taken = {model.header.architecture.inference_type for model in read if isinstance(model, Checkpoint)}
    check_all_apply(inference, taken, "none of these is one")
    return [
        replace(_source(name, model, inference), edited=_is_edited(each.model, model))
        for name, model, each in zip(_names(models, read), read, models, strict=True)
    ]


def load_models(
    sources: Sequence[ModelSource], device: torch.device, precision: str, data: Dataset | None = None
) -> list[LoadedModel]:
    """Make the classifiers. Foreign models need the `data`, for what they do not say themselves."""
    loaded = []
    for source in sources:
        if isinstance(model := source.model, Checkpoint):
            loaded.append(
                LoadedModel(source, source.checkpoint_record(), model.classifier(source.settings).to(device))
            )
        else:
            assert data is not None
            classifier = ForeignClassifier(source.name, model, data.size, data.classes, data.task, device)
            classifier.warn_if_not_in(precision)
            record = ModelRecord(
                name=source.name, weights=classifier.identity(), details=classifier.details()
            )
            loaded.append(LoadedModel(source, record, classifier))
    return loaded


def _is_edited(given: object, read: Checkpoint | Foreign) -> bool:
    return (
        isinstance(given, NetworkClassifier)
        and isinstance(read, Checkpoint)
        and given.network_key != read.network_key()
    )


def _identity(model: object) -> object:
    return Path(model).resolve() if isinstance(model, str | os.PathLike) else id(model)


def _read(model: object, options: ForeignOptions | None, device: torch.device) -> Checkpoint | Foreign:
    if isinstance(model, NetworkClassifier):
        return Checkpoint.of_classifier(model)
    if isinstance(model, nn.Module) and options:
        return Foreign(model).told(options)
    if not isinstance(model, str | os.PathLike):
        kinds = (
            "a path, what load_model returns or an nn.Module"
            if options
            else "a checkpoint's path or what load_model returns"
        )
        raise InputError(f"A model must be {kinds}, not {type(model).__name__}.")
    if options is None or is_checkpoint(Path(model)):
        return Checkpoint.load(Path(model))
    return load_foreign(os.fspath(model), options, device).told(options)


def _names(models: Sequence[NamedModel], read: Sequence[Checkpoint | Foreign]) -> list[str]:
    """The given names, else those of the files or classes. Files that share a name and seed go by path."""
    paths = [_path(each.model) for each in models]
    seeds = [model.header.seed if isinstance(model, Checkpoint) else None for model in read]
    names = [
        each.name or (short_name(path) if path else type(each.model).__name__)
        for each, path in zip(models, paths, strict=True)
    ]
    uses = Counter(zip(names, seeds, strict=True))
    for index, (each, path) in enumerate(zip(models, paths, strict=True)):
        if uses[names[index], seeds[index]] > 1 and path and not each.name:
            names[index] = Path(path).as_posix()
    if twins := [name for (name, _), count in Counter(zip(names, seeds, strict=True)).items() if count > 1]:
        raise InputError(
            f"Several models are called {listing(twins)}. Name them: {{'a': first, 'b': second}}."
        )
    return names


def _path(model: object) -> str | None:
    if isinstance(model, NetworkClassifier) and model.origin:
        return model.origin.path
    return os.fspath(model) if isinstance(model, str | os.PathLike) else None


def _source(name: str, model: Checkpoint | Foreign, inference: Mapping[str, Any]) -> ModelSource:
    """Inference settings that are not the default show in the name."""
    if isinstance(model, Foreign):
        return ModelSource(name, model)
    settings = ModelSource.of_checkpoint(name, model, inference).settings
    changes = listing(f"{key}={value}" for key, value in settings.changes().items())
    return ModelSource(f"{name} [{changes}]" if changes else name, model, settings)
