"""Finds the data to test models on, and refuses data that would give a wrong number."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import same_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.references import Reference
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.images.fit import UsersFit, users_fit
from robustbench_med.data.spec import FITS, REVISION, DataSpec, Reading, fit_pixels
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.formats.header import Header
from robustbench_med.models.checkpoint import Checkpoint

_READ_OTHERWISE = ("metadata", "group_pattern", "bit_depth")  # options that change a fingerprint on purpose
_LABELLED_OTHERWISE = ("map_labels", "label_column", "group_column", "task", "masks", "uncertain", "blank")


def resolve_data(
    sources: Sequence[ModelSource], location: str | os.PathLike[str] | None, options: Mapping[str, Any]
) -> Dataset:
    """The data that the checkpoints were trained on, or that at `location`, with their classes and split.

    It does not depend on the order of the models.
    """
    sources = sorted(sources, key=lambda source: source.name)
    checkpoints = [(each.name, each.model.header) for each in sources if isinstance(each.model, Checkpoint)]
    asked = "segmentation" if "masks" in options else options.get("task")
    for name, header in checkpoints:
        if header.task != (asked := asked or header.task):
            raise InputError(
                f"{name} was trained for {header.task}, not for {asked}. Evaluate it without --task, "
                f"and alone."
            )
    classes, fit = _common_classes(sources, options), _fit_of(sources, options)
    if not checkpoints:
        if location is None:
            raise InputError(
                f"{sources[0].name} was not trained here, so it does not know its data. Give --data."
            )
        return open_dataset(DataSpec(location=os.fspath(location), **options), classes, fit)
    (first_name, first), *others = sorted(
        checkpoints, key=lambda each: (not each[1].ordinal, _is_gone(each[1]), each[0], each[1].seed)
    )
    for name, other in others:
        if location is None and other.data.fingerprint != first.data.fingerprint:
            raise InputError(f"{first_name} and {name} were trained on different data. Choose with --data.")
        if "size" not in options and not fit and other.data.spec.size != first.data.spec.size:
            raise InputError(f"{first_name} and {name} have different protocol sizes. Choose with --size.")
    if location is None:
        return _own_data(first_name, first, options, fit)
    return _named_data(first_name, first, os.fspath(location), options, fit)


def _fit_of(sources: Sequence[ModelSource], options: Mapping[str, Any]) -> UsersFit | None:
    """The user's own fit: that of --fit, of a transform, or of trusted checkpoints. They must agree."""
    if "fit" in options:
        return users_fit(options["fit"])
    transform = next((each.transform for each in sources if each.transform), None)
    fit = UsersFit.of(transform, "transform") if transform else None
    trained = [(each, each.model.header.data) for each in sources if isinstance(each.model, Checkpoint)]
    keys = [data.fit for _, data in trained] + ([fit.key] if fit else [])
    if len(set(map(fit_pixels, keys))) > 1:
        raise InputError(
            "The models resize and crop differently, but a run corrupts one set of images. Evaluate them "
            "apart, and compare them on clean images; or choose for all of them with --fit."
        )
    if fit or not trained or trained[0][1].fit in FITS:
        return fit
    source, data = trained[0]
    if not source.trusted:
        raise InputError(
            f"The images of {source.name} are made by running {data.spec.fit}. If you trust that code, pass "
            "--trust, or say where it is now: --fit FILE.py:NAME"
        )
    return users_fit(data.spec.fit)


def check_fits(sources: Sequence[ModelSource], data: Dataset) -> None:
    """Warn of checkpoints that get images of another fit than they were trained on."""
    for source in sources:
        if isinstance(source.model, Checkpoint):
            data.check_square(source.name)
            if (trained := source.model.header.data).fit != data.record.fit:
                fit = (
                    reference.short if (reference := Reference.parse(trained.spec.fit)) else trained.spec.fit
                )
                was = "may have been" if "+" in data.record.fit and trained.fit not in FITS else "was"
                caveat(f"{source.name} {was} trained on other images: those of --fit {fit} as it was then.")


def _common_classes(sources: Sequence[ModelSource], options: Mapping[str, Any]) -> ModelClasses | None:
    """The classes that the models name, if any does. They must agree, and so must their orders of grades."""
    known = [(each.name, each.classes) for each in sources if each.classes]
    for name, classes in known[1:]:
        if not same_classes(classes, known[0][1]):
            raise InputError(
                f"Class mismatch: {known[0][0]} has the classes {listing(known[0][1])} but {name} has "
                f"{listing(classes)}. Evaluate them apart."
            )
    headers = [each.model.header for each in sources if isinstance(each.model, Checkpoint)]
    scales = {min(header.classes, header.classes[::-1]) for header in headers if header.ordinal}
    if len(scales) > 1 and "grades" not in options:
        orders = " and ".join(listing(scale) for scale in sorted(scales))
        raise InputError(f"The models order their grades differently: {orders}. Choose with --grades.")
    return ModelClasses(known[0][1]) if known else None


def _is_gone(header: Header) -> bool:
    place = Path(header.data.spec.location)
    return place.is_absolute() and not place.exists()


def _own_data(name: str, header: Header, options: Mapping[str, Any], fit: UsersFit | None) -> Dataset:
    place = header.data.spec.location
    if _is_gone(header):
        raise InputError(f"The data of {name} is no longer at {place}. Give --data.")
    own = header.data.spec.model_dump(exclude={"size"} if fit else None)
    data = _open_for(name, header, Reading(**own | dict(options)), fit)
    read_otherwise = any(getattr(data.record.spec, key) != own[key] for key in _READ_OTHERWISE)
    if data.record.fingerprint == header.data.fingerprint or read_otherwise:
        return data
    if others := [key for key in _LABELLED_OTHERWISE if options.get(key, own[key]) != own[key]]:
        raise InputError(
            f"With {_as_options(others)}, the data is not that which {name} was trained with. "
            f"To test it so all the same, name the data: --data {shlex.quote(place)}"
        )
    if (
        data.record.skipped_count == header.data.skipped_count
        or data.record.split_digest != header.data.split_digest
    ):
        raise InputError(
            f"The images or labels at {place} have changed since {name} was trained. "
            "Restore them, or name them with --data to use them as they are."
        )
    return data.with_caveat(
        f"With other images skipped, the rest cannot be checked against the fingerprint in {name}."
    )


def _named_data(
    name: str, header: Header, location: str, options: Mapping[str, Any], fit: UsersFit | None
) -> Dataset:
    """Open the data at `location`, which may be the training data, moved.

    The columns and the map of labels that were named then still count. The files that were named do not:
    another table's ids could fit the training images.
    """
    trained = header.data.spec
    kept = trained.model_dump(
        include={"fit", "split_seed", "split_by", "task", "uncertain", *([] if fit else ["size"])}
    )
    data = _open_for(name, header, Reading(**kept | dict(options), location=location, trained=trained), fit)
    same = data.record.fingerprint == header.data.fingerprint
    note(
        f"By its fingerprint, {location} is {'the' if same else 'not the'} data that {name} was trained with."
    )
    if not same and (
        forgotten := [key for key in _READ_OTHERWISE if getattr(trained, key) and key not in options]
    ):
        note(f"That was read with {_as_options(forgotten)}, but this is not.")
    return data


def _as_options(keys: Sequence[str]) -> str:
    return listing("--" + key.replace("_", "-") for key in keys)


def _open_for(name: str, header: Header, spec: Reading, fit: UsersFit | None) -> Dataset:
    """Open data for a checkpoint: by the rules that it was trained under, if this is its data.

    Today's rules could split that data otherwise, and so test the model on its own training images.
    """
    classes = ModelClasses(header.classes, header.ordinal)
    if header.data.revision < REVISION:
        as_released = header.data.revision == 1 and not any(getattr(spec, key) for key in _READ_OTHERWISE)
        data = open_dataset(
            spec.model_copy(update={"as_released": as_released, "by_revision_2": True}), classes, fit
        )
        if not data.outdated:
            return data
        if data.record.fingerprint == header.data.fingerprint:
            return data.with_caveat(
                f"{name} was trained on this data as release 0.1.0 read it, and is tested on it so: "
                f"{'; '.join(data.outdated)}.",
                "Train it again for a sound result.",
            )
    return open_dataset(spec, classes, fit)
