"""Pairs models with the data to test them on, and refuses pairs that would give a wrong number."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.console import note
from robustbench_med.data.classes import Modelled
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.evaluation.roster import Roster, checkpoints_of
from robustbench_med.models.checkpoint import Checkpoint, Header


def dataset_for(roster: Roster, location: str | None, options: Mapping[str, Any]) -> Dataset:
    """The data that the checkpoints were trained on, or that at `location`, with their classes and split."""
    named = [(name, m.header.classes if isinstance(m, Checkpoint) else m.facts.classes) for name, m in roster]
    known = [(name, classes) for name, classes in named if classes]
    for name, classes in known[1:]:
        if {each.casefold() for each in classes} != {each.casefold() for each in known[0][1]}:
            raise InputError(
                f"Class mismatch: {known[0][0]} has the classes {listing(known[0][1])} but {name} has "
                f"{listing(classes)}. Evaluate them apart."
            )
    if not (checkpoints := checkpoints_of(roster)):
        if location is None:
            raise InputError(
                f"{roster[0][0]} was not trained here, so it does not know its data. Give --data."
            )
        return open_dataset(DataSpec(location=location, **options), Modelled(known[0][1]) if known else None)

    first_name, first = checkpoints[0][0], checkpoints[0][1].header
    for name, other in checkpoints[1:]:
        if location is None and other.header.data.fingerprint != first.data.fingerprint:
            raise InputError(f"{first_name} and {name} were trained on different data. Choose with --data.")
        if "size" not in options and other.header.data.spec.size != first.data.spec.size:
            raise InputError(f"{first_name} and {name} have different protocol sizes. Choose with --size.")
    if location is None:
        return _own_data(first_name, first, options)
    return _named_data(first_name, first, location, options)


def _own_data(name: str, header: Header, options: Mapping[str, Any]) -> Dataset:
    place = Path(header.data.spec.location)
    if place.is_absolute() and not place.exists():
        raise InputError(f"The data of {name} is no longer at {place}. Give --data.")
    data = open_dataset(header.data.spec.model_copy(update=options), Modelled(header.classes, header.ordinal))
    if data.record.fingerprint == header.data.fingerprint:
        return data
    if data.record.skipped == header.data.skipped or data.record.split_digest != header.data.split_digest:
        raise InputError(
            f"The images or labels at {place} have changed since {name} was trained. "
            "Restore them, or name them with --data to use them as they are."
        )
    warn(f"With other images skipped, the rest cannot be checked against the fingerprint in {name}.")
    return data


def _named_data(name: str, header: Header, location: str, options: Mapping[str, Any]) -> Dataset:
    """It may be the training data, moved, so the columns that were named then are tried first.

    The folder that was named with --images is not: another table's ids could fit the training images.
    """
    trained, data, modelled = header.data.spec, None, Modelled(header.classes, header.ordinal)
    kept = trained.model_dump(include={"size", "split_seed", "split_by"}) | {"location": location}
    if columns := trained.model_dump(
        include={"id_column", "label_column", "group_column"}, exclude_none=True
    ):
        with suppress(InputError):
            data = open_dataset(DataSpec(**{**kept, **columns, **options}), modelled)
    data = data or open_dataset(DataSpec(**{**kept, **options}), modelled)
    same = data.record.fingerprint == header.data.fingerprint
    note(
        f"By its fingerprint, {location} is {'the' if same else 'not the'} data that {name} was trained with."
    )
    return data


def check_leaks(roster: Roster, data: Dataset, split: str, rows: NDArray[np.int64]) -> None:
    """Refuse a split of our making that tests a model on its training images; warn of other overlaps."""
    for name, model in roster:
        if not isinstance(model, Checkpoint):
            if not data.own_split and split != "all":
                warn(
                    f"robustmed made this {split} split, so {name} may have been trained on some of it. "
                    "Give the data a `split` column, or use held-out images with --split all."
                )
            continue
        seen = int(np.isin(data.content[rows], model.trained_on).sum())
        if not seen or split == "train":
            continue
        fitted = "trained or calibrated" if model.header.calibration else "trained"
        problem = f"{name} was {fitted} on {seen:,} of these {len(rows):,} images, or on identical ones"
        if split == "all" or data.own_split or model.header.data.split_digest == data.record.split_digest:
            warn(f"{problem}. That flatters its results.")
        else:
            raise InputError(
                f"{problem}: its data or its split differs from this one. "
                "Evaluate it alone on the data that it was trained with, or on new images only."
            )
