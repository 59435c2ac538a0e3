"""The models of an evaluation, by name: our checkpoints and foreign ones."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch

from robustbench_med.data.dataset import Dataset
from robustbench_med.errors import InputError, listing
from robustbench_med.evaluation.sweep import Entrant
from robustbench_med.models.checkpoint import Checkpoint, is_checkpoint
from robustbench_med.models.diffusion_classifier import Sampling
from robustbench_med.models.foreign.classifier import ForeignClassifier
from robustbench_med.models.foreign.load import load_foreign, short_name
from robustbench_med.models.foreign.spec import Foreign, ForeignOptions
from robustbench_med.runs.schema import ModelRecord
from robustbench_med.storage import digest

Roster = Sequence[tuple[str, Checkpoint | Foreign]]


def load_roster(sources: Sequence[str], options: ForeignOptions | None = None) -> Roster:
    """Each model under its file's name or, where two would share a name and a seed, its path.

    Without `options`, only checkpoints are taken.
    """
    sources = list({Path(source).resolve(): source for source in sources}.values())
    loaded = [
        Checkpoint.load(Path(source))
        if options is None or is_checkpoint(Path(source))
        else load_foreign(source, options).told(options)
        for source in sources
    ]
    said = options.model_dump(exclude_defaults=True, exclude={"trust"}) if options else {}
    if said and not any(isinstance(model, Foreign) for model in loaded):
        raise InputError(f"A robustmed checkpoint knows its own {listing(said)}. Leave that option out.")
    keys = [
        (short_name(s), m.header.seed if isinstance(m, Checkpoint) else None)
        for s, m in zip(sources, loaded, strict=True)
    ]
    uses = Counter(keys)
    return [
        (key[0] if uses[key] == 1 else Path(source).as_posix(), model)
        for key, source, model in zip(keys, sources, loaded, strict=True)
    ]


def checkpoints_of(roster: Roster) -> list[tuple[str, Checkpoint]]:
    return [(name, model) for name, model in roster if isinstance(model, Checkpoint)]


def enter(
    roster: Roster, sampling: Sampling, device: torch.device, data: Dataset | None = None
) -> list[Entrant]:
    """Make the classifiers. Foreign models need the `data`, for what they do not say themselves."""
    if sampling.changes() and not any(each.header.encoder for _, each in checkpoints_of(roster)):
        raise InputError(f"{listing(sampling.changes())} is for diffusion models, and none of these is one.")
    entrants = []
    for name, model in roster:
        if isinstance(model, Checkpoint):
            entrants.append(
                Entrant(checkpoint_record(name, model, sampling), model.classifier(sampling).to(device))
            )
        else:
            assert data is not None
            classifier = ForeignClassifier(name, model, data.size, data.classes, device)
            record = ModelRecord(name=name, weights=classifier.identity(), details=classifier.details())
            entrants.append(Entrant(record, classifier))
    return entrants


def checkpoint_record(name: str, checkpoint: Checkpoint, sampling: Sampling) -> ModelRecord:
    """Sampling settings apply to diffusion models. Those that are not the default show in the name."""
    details, changes = checkpoint.header.model_dump(mode="json"), {}
    if checkpoint.header.encoder:
        details["sampling"] = sampling.record()
        changes = sampling.changes()
    if changes and checkpoint.header.calibration:
        raise InputError(
            f"{name} was calibrated for the default sampling, so {listing(changes)} cannot change."
        )
    return ModelRecord(
        name=f"{name} [{', '.join(f'{k}={v}' for k, v in changes.items())}]" if changes else name,
        seed=checkpoint.header.seed,
        weights=digest(checkpoint.identity(), changes),
        details=details,
    )
