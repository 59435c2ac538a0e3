"""The models of an evaluation as they were read, with their names and settings, before they are loaded."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import nn

from robustbench_med.compute.pipelines import Pipeline
from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.code_digests import IN_MEMORY, is_checkable
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.places import without_shared_folders
from robustbench_med.core.references import Reference
from robustbench_med.formats.calibration_file import CalibrationFile
from robustbench_med.models.checkpoint import Checkpoint, is_checkpoint
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.foreign.libraries import with_library_facts
from robustbench_med.models.foreign.load import load_foreign, short_name
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.models.foundation.files import is_hub_model
from robustbench_med.options.inference import InferenceSettings, Sampling
from robustbench_med.options.models import ForeignOptions, ModelOptions


@dataclass(frozen=True)
class ModelSource:
    """A checkpoint or a foreign model, under the name that its results will have."""

    name: str
    model: Checkpoint | Foreign
    settings: InferenceSettings = field(default_factory=InferenceSettings)
    edited: bool = False  # its weights were changed after `load_model`, so it is no seed of its recipe
    train_seed: int | None = None  # of a foreign model, as its user states it
    calibrations: Mapping[Path, CalibrationFile] = field(default_factory=dict)  # one of them must be its own
    trusted: bool = False  # code that its checkpoint names may be run
    files: tuple[Path, ...] = ()  # that it was read from

    @classmethod
    def of(cls, name: str, model: Checkpoint | Foreign, inference: InferenceSettings) -> "ModelSource":
        """The model with those of a user's inference options that it takes."""
        if isinstance(model, Foreign):
            return cls(name, model, InferenceSettings.among(inference.given()))
        settings = model.header.architecture.inference_type.among(inference.given())
        if model.header.calibration and (changes := settings.own_changes()):
            raise InputError(
                f"{name} was calibrated for the default sampling, so {listing(changes)} cannot change."
            )
        return cls(name, model, settings)

    @property
    def seed(self) -> int | None:
        return self.model.header.seed if isinstance(self.model, Checkpoint) else self.train_seed

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of its outputs, if it knows them, without the blank ones."""
        if isinstance(self.model, Checkpoint):
            return self.model.header.classes
        return tuple(filter(None, self.model.facts.classes or ())) or None

    @property
    def transform(self) -> Pipeline | None:
        return self.model.transform if isinstance(self.model, Foreign) else None

    @property
    def has_users_code(self) -> bool:
        """Whether it is a model from elsewhere whose network or transform is the user's own code."""
        if not isinstance(self.model, Foreign):
            return False
        is_built_by_a_file = is_checkable(self.model.digest) or any(
            file.suffix == ".py" for file in self.files
        )
        has_own_steps = self.transform is not None and not self.transform.is_torchvisions
        return self.model.in_memory or is_built_by_a_file or has_own_steps

    @property
    def in_memory(self) -> bool:
        """Whether its network or its transform is an object with no FILE.py:NAME."""
        has_such_transform = self.transform is not None and self.transform.source == IN_MEMORY
        return isinstance(self.model, Foreign) and (self.model.in_memory or has_such_transform)


def read_sources(
    models: Sequence[object],
    naming: ModelOptions,
    foreign: ForeignOptions,
    inference: Sampling,
    device: torch.device,
) -> list[ModelSource]:
    """Read the models that a user gives, each once, and refuse options that none of them would use.

    Args:
        models: each is what --model takes, what `load_model` returns, or a module.
    """
    foreign = with_pipeline(foreign)
    calibrations = {path: CalibrationFile.load(path) for path in naming.calibration}
    named = zip(models, _stated_names(len(models), naming.name), strict=True)
    distinct = {(_identity(model), name): model for model, name in named}
    models, stated_names = list(distinct.values()), [name for _, name in distinct]

    read = [read_model(model, foreign, device) for model in models]
    check_options_apply(foreign, read)
    kinds = [model.header.architecture.inference_type for model in read if isinstance(model, Checkpoint)]
    inference.check_used(kinds, "none of these is one")

    seeds = _seeds(read, naming.train_seed)
    names = _names(models, stated_names, seeds)
    return [
        replace(
            _marked(ModelSource.of(name, model, inference), calibrations),
            edited=_is_edited(as_given, model),
            train_seed=seed,
            trusted=foreign.trust,
            files=(
                *files_of(as_given),
                *([foreign.prompts] if foreign.prompts and isinstance(model, Foreign) else []),
            ),
        )
        for as_given, model, name, seed in zip(models, read, names, seeds, strict=True)
    ]


def with_pipeline(options: ForeignOptions) -> ForeignOptions:
    """The options with any transform as a `Pipeline`. This runs the transform's file."""
    if options.transform is None:
        return options
    return options.replace(transform=Pipeline.of(options.transform, "transform"))


def read_model(model: object, options: ForeignOptions, device: torch.device) -> Checkpoint | Foreign:
    """Read anything that can stand for a model, with the caveats that this raises as its `doubts`."""
    with collected_caveats() as doubts:
        read = _read(model, options, device)
    return replace(read, reading_caveats=tuple(doubts))


def _read(model: object, options: ForeignOptions, device: torch.device) -> Checkpoint | Foreign:
    if isinstance(model, NetworkClassifier):
        return Checkpoint.of_classifier(model)
    if isinstance(model, nn.Module):
        return with_library_facts(Foreign(model, in_memory=True)).told(options)
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"A model must be a path, what load_model returns or an nn.Module, not {type(model).__name__}."
        )
    if is_checkpoint(Path(model)):
        checkpoint = Checkpoint.load(Path(model))
        own = options.arch if _is_for(checkpoint, options.arch) else None
        return checkpoint.with_code(model, trust=options.trust, backbone=own)
    return with_library_facts(load_foreign(os.fspath(model), options, device)).told(options)


def _is_for(checkpoint: Checkpoint, arch: str | None) -> bool:
    """Whether --arch says where a checkpoint's own backbone or its frozen encoder is now."""
    if checkpoint.header.is_probe:
        return bool(arch and not Reference.parse(arch) and (is_hub_model(arch) or Path(arch).is_dir()))
    return bool(Reference.parse(arch)) and "backbone" in checkpoint.header.code


def files_of(model: object) -> tuple[Path, ...]:
    """The files that a model is read from. A module has none, and neither has a model on the hub."""
    if not isinstance(model, str | os.PathLike):
        return ()
    path = reference.path if (reference := Reference.parse(model)) else Path(model)
    found = path.iterdir() if path.is_dir() else [path]
    return tuple(sorted(file for file in found if file.is_file() and not file.name.startswith(".")))


def check_options_apply(options: ForeignOptions, models: Sequence[Checkpoint | Foreign]) -> None:
    """Refuse options that none of the models would use."""
    if any(isinstance(model, Foreign) for model in models):
        return
    builds = any(isinstance(model, Checkpoint) and _is_for(model, options.arch) for model in models)
    if idle := sorted(options.model_fields_set - {"trust", "arch" if builds else ""}):
        raise InputError(f"A robustmed checkpoint knows its own {listing(idle)}. Leave that option out.")


def _stated_names(count: int, names: Sequence[str]) -> list[str | None]:
    """The name that the user gives each of `count` models, if any."""
    if not names:
        return [None] * count
    if len(names) not in (1, count) or not all(name.strip() and name.isprintable() for name in names):
        raise InputError(f"Give one printable --name for all the models, or one for each of the {count}.")
    return [names[index % len(names)] for index in range(count)]


def _seeds(models: Sequence[Checkpoint | Foreign], stated: Sequence[int]) -> list[int | None]:
    """Each model's training seed: a checkpoint's own, and for the others in turn those that are stated."""
    foreign = sum(isinstance(model, Foreign) for model in models)
    if stated and len(stated) != foreign:
        raise InputError(
            f"--train-seed takes an integer for each model from elsewhere: {foreign}, not {listing(stated)}. "
            "A robustmed checkpoint knows its own."
        )
    left = iter(stated)
    return [model.header.seed if isinstance(model, Checkpoint) else next(left, None) for model in models]


def _is_edited(given: object, read: Checkpoint | Foreign) -> bool:
    return (
        isinstance(given, NetworkClassifier)
        and isinstance(read, Checkpoint)
        and given.network_key != read.network_key()
    )


def _identity(model: object) -> object:
    return Path(model).resolve() if isinstance(model, str | os.PathLike) else id(model)


def _names(models: Sequence[object], stated: Sequence[str | None], seeds: Sequence[int | None]) -> list[str]:
    """The stated names, else those of the files or classes. Files that share a name and seed go by path."""
    paths = list(map(_path, models))
    names = [
        name or (short_name(path) if path else type(model).__name__)
        for model, name, path in zip(models, stated, paths, strict=True)
    ]
    uses = Counter(zip(names, seeds, strict=True))
    short_paths = without_shared_folders([Path(path).as_posix() if path else "" for path in paths])
    for index, path in enumerate(short_paths):
        if uses[names[index], seeds[index]] > 1 and path and not stated[index]:
            names[index] = path
    twins = [name for (name, _), count in Counter(zip(names, seeds, strict=True)).items() if count > 1]
    if twins:
        raise InputError(
            f"Several models are called {listing(twins)}. Name them apart, in Python by a dict: "
            "{'a': first, 'b': second}. If they are seeds of one method, give each its own: --train-seed 1,2"
        )
    return names


def _path(model: object) -> str | None:
    if isinstance(model, NetworkClassifier) and model.origin:
        return model.origin.path
    return os.fspath(model) if isinstance(model, str | os.PathLike) else None


def _marked(source: ModelSource, calibrations: Mapping[Path, CalibrationFile]) -> ModelSource:
    """Inference settings that are not the default show in the name, and so does a calibration."""
    changes = listing(f"{key}={value}" for key, value in source.settings.changes().items())
    if len(methods := sorted({file.calibration.method for file in calibrations.values()})) > 1:
        raise InputError(
            f"The calibrations are of several kinds: {listing(methods)}. Evaluate one at a time."
        )
    name = "+".join([f"{source.name} [{changes}]" if changes else source.name, *methods])
    return replace(source, name=name, calibrations=calibrations)
