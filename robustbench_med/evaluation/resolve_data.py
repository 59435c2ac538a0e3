"""Finds the data to test models on, and refuses data that would give a wrong number."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.classes import same_classes
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.in_memory import is_in_memory
from robustbench_med.core.keywords import flag_of
from robustbench_med.core.references import Reference
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.images.fit import UsersFit, users_fit
from robustbench_med.data.spec import REVISION, DataSpec, Reading, fit_pixels
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.formats.header import Header
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.options.data import FITS, DataOptions

_READ_OTHERWISE = ("metadata", "group_pattern", "bit_depth")  # options that change a fingerprint on purpose
_LABELLED_OTHERWISE = (
    "map_labels",
    "label_column",
    "group_column",
    "task",
    "masks",
    "uncertain",
    "blank",
    "consensus",
)


class _Trained(NamedTuple):
    """A model that was trained here, and so knows its data."""

    name: str
    header: Header
    trusted: bool  # the code that it names may be run

    @property
    def classes(self) -> ModelClasses:
        return ModelClasses(self.header.classes, self.header.ordinal)

    @property
    def data_is_gone(self) -> bool:
        return self.header.data.spec.is_gone


def resolve_data(
    sources: Sequence[ModelSource], location: str | os.PathLike[str] | None, stated: DataOptions
) -> Dataset:
    """The data that the checkpoints were trained on, or that at `location`, with their classes and split.

    It does not depend on the order of the models.

    Args:
        sources: the models.
        location: the user's --data. A model from elsewhere needs it.
        stated: the data options. Those that the user has set go before a checkpoint's.
    """
    data = _opened(sources, location, stated.given())
    _check_one_fold(_checkpoints(sources), data)
    if data.were_floats:
        _check_normalisation_is_known(sources, data)
    return data


def _check_one_fold(checkpoints: Sequence[_Trained], data: Dataset) -> None:
    """Refuse to test a checkpoint on another fold of its data than its own, which it has learnt from."""
    for name, header, _ in checkpoints:
        own, tested = header.data.spec.fold, data.record.spec.fold
        if own != tested and data.has_files_of(header.data):
            raise InputError(
                f"{name} was trained for {f'fold {own}' if own else 'no fold'}, and cannot be tested on "
                f"{f'fold {tested}' if tested else 'the split without folds'}. Evaluate each fold's models "
                "into a run of their own, without --fold."
            )


def _check_normalisation_is_known(sources: Sequence[ModelSource], data: Dataset) -> None:
    """Refuse to assume a normalisation for images that came as floats, which a model may take as they are."""
    for source in sources:
        model = source.model
        if not isinstance(model, Checkpoint) and not (model.transform or model.processor or model.facts.mean):
            raise InputError(
                f"{data.record.name} gives floats from 0 to 1, and nothing says whether {source.name} takes "
                "them so or normalised. State its mean and std; for the floats as they are: --mean 0 --std 1"
            )


def _opened(
    sources: Sequence[ModelSource], location: str | os.PathLike[str] | None, options: Mapping[str, Any]
) -> Dataset:
    sources = sorted(sources, key=lambda source: source.name)
    checkpoints = _checkpoints(sources)
    _check_one_task(checkpoints, options)
    classes, fit = _common_classes(sources, options), fit_of(sources, options)
    if not checkpoints:
        if location is None:
            raise InputError(
                f"{sources[0].name} was not trained here, so it does not know its data. Give --data."
            )
        return open_dataset(DataSpec(location=os.fspath(location), **options), classes, fit)
    leader, *others = sorted(checkpoints, key=_precedence)
    for other in others:
        both, ours, theirs = f"{leader.name} and {other.name}", leader.header.data, other.header.data
        if location is None and theirs.fingerprint != ours.fingerprint:
            raise InputError(f"{both} were trained on different data. Choose with --data.")
        if "size" not in options and not fit and theirs.spec.size != ours.spec.size:
            raise InputError(f"{both} have different protocol sizes. Choose with --size.")
    if location is None:
        return _own_data(leader, options, fit)
    return _named_data(leader, os.fspath(location), options, fit)


def _checkpoints(sources: Sequence[ModelSource]) -> list[_Trained]:
    return [
        _Trained(source.name, source.model.header, source.trusted)
        for source in sources
        if isinstance(source.model, Checkpoint)
    ]


def _precedence(checkpoint: _Trained) -> tuple[object, ...]:
    """The first checkpoint says how the data is read: best is one that knows grades, and finds its data."""
    return not checkpoint.header.ordinal, checkpoint.data_is_gone, checkpoint.name, checkpoint.header.seed


def _check_one_task(checkpoints: Sequence[_Trained], options: Mapping[str, Any]) -> None:
    task = "segmentation" if "masks" in options else options.get("task")
    for name, header, _ in checkpoints:
        task = task or header.task
        if header.task != task:
            raise InputError(
                f"{name} was trained for {header.task}, not for {task}. Evaluate it without --task, "
                "and alone."
            )


def fit_of(sources: Sequence[ModelSource], options: Mapping[str, Any]) -> UsersFit | None:
    """The user's own fit: that of --fit, of a transform, or of trusted checkpoints. They must agree."""
    if "fit" in options:
        return users_fit(options["fit"])
    transform = next((source.transform for source in sources if source.transform), None)
    fit = UsersFit.of(transform, "transform") if transform else None
    checkpoints = _checkpoints(sources)
    keys = {checkpoint.header.data.fit for checkpoint in checkpoints} | ({fit.key} if fit else set())
    if len(set(map(fit_pixels, keys))) > 1:
        raise InputError(
            "The models resize and crop differently, but a run corrupts one set of images. Evaluate them "
            "apart, and compare them on clean images; or choose for all of them with --fit."
        )
    if fit or keys <= set(FITS):
        return fit
    name, header, trusted = checkpoints[0]
    if not trusted:
        raise InputError(
            f"The images of {name} are made by running {header.data.spec.fit}. If you trust that code, pass "
            "--trust, or say where it is now: --fit FILE.py:NAME"
        )
    return users_fit(header.data.spec.fit)


def check_fits(sources: Sequence[ModelSource], data: Dataset) -> None:
    """Warn of checkpoints that get images of another fit than they were trained on."""
    for name, header, _ in _checkpoints(sources):
        data.check_square(name)
        if header.data.fit != data.record.fit:
            reference = Reference.parse(header.data.spec.fit)
            fit = reference.short if reference else header.data.spec.fit
            is_unsure = (
                "+" in data.record.fit and header.data.fit not in FITS
            )  # just a comment may have changed
            was = "may have been" if is_unsure else "was"
            caveat(f"{name} {was} trained on other images: those of --fit {fit} as it was then.")


def _common_classes(sources: Sequence[ModelSource], options: Mapping[str, Any]) -> ModelClasses | None:
    """The classes that the models name, if any does. They must agree, and so must their orders of grades."""
    named = [(source.name, source.classes) for source in sources if source.classes]
    if not named:
        return None
    (first_name, first_classes), *others = named
    for name, classes in others:
        if not same_classes(classes, first_classes):
            raise InputError(
                f"Class mismatch: {first_name} has the classes {listing(first_classes)} but {name} has "
                f"{listing(classes)}. Evaluate them apart."
            )
    grades = [header.classes for _, header, _ in _checkpoints(sources) if header.ordinal]
    scales = {min(scale, scale[::-1]) for scale in grades}  # a scale and its reverse give one QWK
    if len(scales) > 1 and "grades" not in options:
        orders = " and ".join(listing(scale) for scale in sorted(scales))
        raise InputError(f"The models order their grades differently: {orders}. Choose with --grades.")
    return ModelClasses(first_classes)


def _own_data(checkpoint: _Trained, options: Mapping[str, Any], fit: UsersFit | None) -> Dataset:
    """Open a checkpoint's data where it was, and refuse it if it has changed unasked."""
    name, trained = checkpoint.name, checkpoint.header.data
    place = trained.spec.location
    if is_in_memory(place):
        raise InputError(
            f"{name} was trained on data in memory, which it does not keep. Give it again: --data"
        )
    if checkpoint.data_is_gone:
        raise InputError(f"The data of {name} is no longer at {place}. Give --data.")
    if trained.spec.runs_code and not checkpoint.trusted:
        raise InputError(
            f"The data of {name} is made by running {place}. If you trust that code, pass --trust, or name "
            f"it: --data {shlex.quote(place)}"
        )
    then = trained.spec.model_dump(exclude={"size"} if fit else None)
    data = open_dataset(Reading(**then | dict(options), trained=trained.spec), checkpoint.classes, fit)
    is_read_otherwise = any(getattr(data.record.spec, key) != then[key] for key in _READ_OTHERWISE)
    if data.has_files_of(trained) or is_read_otherwise:
        return data
    relabelling = [key for key in _LABELLED_OTHERWISE if options.get(key, then[key]) != then[key]]
    if relabelling:
        raise InputError(
            f"With {_as_options(relabelling)}, the data is not that which {name} was trained with. "
            f"To test it so all the same, name the data: --data {shlex.quote(place)}"
        )
    if trained.revision < REVISION:
        return data  # The rules may have changed, and not the files. `learnt_images` says so.
    if data.record.skipped_count == trained.skipped_count or data.record.split_digest != trained.split_digest:
        raise InputError(
            f"The images or labels at {place} have changed since {name} was trained. "
            "Restore them, or name them with --data to use them as they are."
        )
    return data.with_caveat(
        f"With other images skipped, the rest cannot be checked against the fingerprint in {name}."
    )


def _named_data(
    checkpoint: _Trained, location: str, options: Mapping[str, Any], fit: UsersFit | None
) -> Dataset:
    """Open the data at `location`, which may be the training data, moved.

    The columns and the map of labels that were named then still count. The files that were named do not:
    another table's ids could fit the training images.
    """
    name, trained = checkpoint.name, checkpoint.header.data
    kept = trained.spec.model_dump(
        include={"fit", "split_seed", "split_by", "task", "uncertain", *([] if fit else ["size"])}
    )
    spec = Reading(**kept | dict(options), location=location, trained=trained.spec)
    if trained.spec.fold and not spec.fold:  # the fold is of the model's own data, and of no other
        with quietly(), collected_caveats():
            if open_dataset(spec, checkpoint.classes, fit).has_files_of(trained):
                spec = spec.replace(fold=trained.spec.fold)
    data = open_dataset(spec, checkpoint.classes, fit)
    is_same = data.has_files_of(trained)
    note(
        f"By its fingerprint, {location} is {'the' if is_same else 'not the'} data that {name} "
        "was trained with."
    )
    forgotten = [key for key in _READ_OTHERWISE if getattr(trained.spec, key) and key not in options]
    if forgotten and not is_same:
        note(f"That was read with {_as_options(forgotten)}, but this is not.")
    return data


def _as_options(keys: Sequence[str]) -> str:
    return listing(map(flag_of, keys))
