"""Gathers predictions from files and run folders, and stores them as a run."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from robustbench_med.errors import InputError, listing
from robustbench_med.runs.folder import Run, open_run
from robustbench_med.runs.predictions import read_predictions
from robustbench_med.runs.schema import Cell, Manifest, ModelRecord, Protocol, Slot, images_digest
from robustbench_med.storage import digest
from robustbench_med.version import versions


def gather_cells(paths: Sequence[Path]) -> Iterator[Cell]:
    """The cells of predictions files and run folders. No two may be of the same slot."""
    origins: dict[Slot, Path] = {}
    for path in paths:
        if path.is_dir() and not (Run(path).manifest() and Run(path).cell_paths()):
            raise InputError(f"The run {path} has no finished cell. Repeat the command that started it.")
        for cell in Run(path).cells() if path.is_dir() else read_predictions(path):
            if cell.slot in origins:
                raise InputError(
                    f"{origins[cell.slot]} and {path} both hold {cell.slot}. "
                    "Score them apart, or tell them apart with a `model` or `seed` column."
                )
            origins[cell.slot] = path
            yield cell


def store_cells(
    cells: Sequence[Cell], files: Sequence[Path], out: Path, *, ordinal: bool, overwrite: bool
) -> None:
    """Write cells as a run. They must be predictions for the same images, so that comparisons are paired."""
    if folders := [path for path in files if path.is_dir()]:
        raise InputError(f"{listing(folders)} is a run already. --out is for predictions files.")
    cells = [cell.sorted_by_id() for cell in cells]
    first = cells[0]
    images = images_digest(first.ids, first.labels, first.groups)
    for cell in cells:
        if cell.classes != first.classes or images_digest(cell.ids, cell.labels, cell.groups) != images:
            raise InputError(
                f"{first.slot} and {cell.slot} differ in their classes, ids, labels or groups, "
                "so they cannot share a run. Store them apart."
            )
    models = dict.fromkeys((cell.slot.model, cell.slot.seed) for cell in cells)
    manifest = Manifest(
        protocol=Protocol(
            origin="import", images=images, n=len(first.ids), classes=first.classes, ordinal=ordinal
        ),
        data={"files": [path.name for path in files]},
        models=tuple(ModelRecord(name=name, seed=seed) for name, seed in models),
        versions=versions(),
    )
    keys = {c.slot: digest(images, hashlib.sha256(c.probabilities.tobytes()).hexdigest()) for c in cells}
    with open_run(out, manifest, keys, overwrite=overwrite) as writer:
        for cell in cells:
            writer.write(cell)
