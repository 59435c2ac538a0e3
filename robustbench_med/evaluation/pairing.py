"""Pairs checkpoints with the data to test them on, and refuses pairs that would give a wrong number."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.evaluation.sweep import Entrant
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.diffusion_classifier import Sampling
from robustbench_med.runs.schema import ModelRecord
from robustbench_med.storage import digest

Named = Sequence[tuple[str, Checkpoint]]


def load_checkpoints(paths: Sequence[Path]) -> Named:
    """Each checkpoint under its file's name or, where two would share a name and a seed, its path."""
    paths = list({path.resolve(): path for path in paths}.values())
    loaded = [Checkpoint.load(path) for path in paths]
    names = [path.stem if path.suffix in (".safetensors", ".ckpt") else path.name for path in paths]
    uses = Counter((name, each.header.seed) for name, each in zip(names, loaded, strict=True))
    return [
        (name if uses[name, each.header.seed] == 1 else path.as_posix(), each)
        for name, path, each in zip(names, paths, loaded, strict=True)
    ]


def enter(checkpoints: Named, sampling: Sampling, device: torch.device) -> list[Entrant]:
    """Sampling settings apply to the diffusion models. Those that are not the default show in their names."""
    if sampling.changes() and not any(each.header.encoder for _, each in checkpoints):
        raise InputError(f"{listing(sampling.changes())} is for diffusion models, and none of these is one.")
    entrants = []
    for name, checkpoint in checkpoints:
        details, changes = checkpoint.header.model_dump(mode="json"), {}
        if checkpoint.header.encoder:
            details["sampling"] = sampling.model_dump() | {"steps": sampling.step_count}
            changes = sampling.changes()
        if changes and checkpoint.header.calibration:
            raise InputError(
                f"{name} was calibrated for the default sampling, so {listing(changes)} cannot change."
            )
        record = ModelRecord(
            name=f"{name} [{', '.join(f'{k}={v}' for k, v in changes.items())}]" if changes else name,
            seed=checkpoint.header.seed,
            weights=digest(checkpoint.identity(), changes),
            details=details,
        )
        entrants.append(Entrant(record, checkpoint.classifier(sampling).to(device)))
    return entrants


def dataset_for(checkpoints: Named, location: str | None, options: Mapping[str, Any]) -> Dataset:
    """The data that the checkpoints were trained on, or that at `location`, with their classes and split."""
    first_name, first = checkpoints[0][0], checkpoints[0][1].header
    for name, other in checkpoints[1:]:
        header = other.header
        if set(header.classes) != set(first.classes):
            raise InputError(
                f"Class mismatch: {first_name} has the classes {listing(first.classes)} but {name} has "
                f"{listing(header.classes)}. Evaluate them apart."
            )
        if location is None and header.data.fingerprint != first.data.fingerprint:
            raise InputError(f"{first_name} and {name} were trained on different data. Choose with --data.")
        if "size" not in options and header.data.spec.size != first.data.spec.size:
            raise InputError(f"{first_name} and {name} have different protocol sizes. Choose with --size.")

    trained = first.data.spec
    shared = {"classes": first.classes, "ordinal": first.ordinal, **options}
    if location is None or str(Path(location).resolve()) in (
        trained.location,
        str(Path(trained.location).parent),
    ):
        if location is None and Path(trained.location).is_absolute() and not Path(trained.location).exists():
            raise InputError(f"The data of {first_name} is no longer at {trained.location}. Give --data.")
        spec = trained.model_copy(update=shared)
    else:
        kept = trained.model_dump(include={"size", "split_seed", "split_by"})
        spec = DataSpec(location=location, **(kept | shared))
    data = open_dataset(spec)
    if location is None and data.record.fingerprint != first.data.fingerprint:
        raise InputError(
            f"The images or labels at {trained.location} have changed since {first_name} was trained. "
            "Restore them, or name them with --data to use them as they are."
        )
    return data


def check_leaks(checkpoints: Named, data: Dataset, split: str, rows: NDArray[np.int64]) -> None:
    """Refuse a split of our making that tests a model on its training images; warn of other overlaps."""
    for name, checkpoint in checkpoints:
        seen = int(np.isin(data.content[rows], checkpoint.trained_on).sum())
        if not seen or split == "train":
            continue
        problem = f"{name} was trained on {seen:,} of these {len(rows):,} images, or on identical ones"
        same_split = checkpoint.header.data.split_digest == data.record.split_digest
        if split == "all" or data.own_split or same_split:
            warn(f"{problem}. That flatters its results.")
        else:
            raise InputError(
                f"{problem}: its data or its split differs from this one. "
                "Evaluate it alone on the data that it was trained with, or on new images only."
            )
