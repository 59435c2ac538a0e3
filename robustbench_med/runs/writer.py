"""Creates and extends run folders, and keeps results that do not belong together apart."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.core.console import note
from robustbench_med.core.errors import DamagedError, InputError, listing, warn
from robustbench_med.core.storage import exclusive
from robustbench_med.formats.cell_file import read_cell, read_key, write_cell
from robustbench_med.formats.decision import Decision
from robustbench_med.formats.envelope import Envelope
from robustbench_med.formats.run import Cell, Manifest, ModelKey, ModelRecord, Slot, with_seed
from robustbench_med.runs import attributes
from robustbench_med.runs.comparable import (
    changed_conditions,
    outdated_conditions,
    protocol_changes,
    unrecorded_conditions,
)
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.run import Run
from robustbench_med.runs.scales import only_searched, rescaled_faults, scale_words


class ConflictError(InputError):
    """The folder holds results that the new ones must not be mixed with."""


@dataclass(frozen=True)
class RunWriter:
    """An open run folder, in which every stored cell of `keys` holds its key's predictions."""

    folder: RunFolder
    manifest: Manifest
    keys: Mapping[Slot, str]

    def reusable_cells(self) -> Iterator[Cell]:
        """Those of the wanted cells that are stored whole. A damaged one is removed."""
        for path in filter(Path.exists, map(self.folder.cell_path, self.keys)):
            try:
                cell, _ = read_cell(path)
            except InputError:
                _remove_damaged(path)
                continue
            if len(cell.ids) != self.manifest.protocol.n:
                _remove_damaged(path)
            elif not cell.task.unmeasured(cell.probabilities):
                yield cell

    def write(self, cell: Cell) -> None:
        write_cell(self.folder.cell_path(cell.slot), cell, self.keys[cell.slot])


@contextmanager
def open_writer(
    path: Path,
    manifest: Manifest,
    keys: Mapping[Slot, str],
    *,
    overwrite: bool = False,
    changed: Sequence[ModelRecord] = (),
    keeps_decisions: bool = False,
) -> Iterator[RunWriter]:
    """Create or extend a run with the slots in `keys`, each with a digest of all that determines its cell.

    Args:
        changed: models that no longer predict what the folder holds, though their digests are the same.
        keeps_decisions: `overwrite` does not replace those, as they are of the command that is still running.
    """
    if path.is_file():
        raise InputError(f"{path} is a file, but a run is a folder. Choose another --out.")
    folder, manifest = RunFolder(path), manifest.model_copy(update={"planned": tuple(keys)})
    with exclusive(path / ".lock", path):
        if old := _stored_manifest(folder, keys, overwrite):
            manifest = _reconcile(folder, old, manifest, keys, overwrite, changed)
            manifest = _with_kept_decisions(folder, old, manifest, keys, overwrite and not keeps_decisions)
        (path / "cells").mkdir(exist_ok=True)
        folder.write_manifest(manifest)
        yield RunWriter(folder, manifest, keys)


def store_run(run: Run, out: Path, *, overwrite: bool) -> None:
    """Write the run that a view has made into a folder, beside what that holds."""
    manifest, cells = run.manifest, list(run.cells())
    keys = {cell.slot: manifest.key_of(run.model_of(cell.slot), cell) for cell in cells}
    with open_writer(out, manifest, keys, overwrite=overwrite) as writer:
        for cell in cells:
            writer.write(cell)


def decisions_in(
    path: Path | None, models: Sequence[ModelRecord], *, overwrite: bool
) -> list[Decision | None]:
    """For each of these models, the decision that it keeps if it is written to a folder, if it has any."""
    stored: Sequence[ModelRecord] = ()
    if path and not overwrite:
        with suppress(InputError):  # there is no run yet, or `open_writer` will say what is wrong with it
            stored = RunFolder(path).manifest().models
    decisions = {(model.key, model.weights): model.decision for model in stored}
    return [decisions.get((model.key, model.weights)) for model in models]


def write_decisions(path: Path, decisions: Mapping[ModelKey, Decision]) -> Manifest:
    """Store these decisions with some of a run's models, in place of any others. No cell changes."""
    folder = RunFolder(path)
    with exclusive(path / ".lock", path):
        manifest = folder.manifest()
        models = [model.with_decision(decisions.get(model.key, model.decision)) for model in manifest.models]
        manifest = manifest.model_copy(update={"models": tuple(models)})
        folder.write_manifest(manifest)
    return manifest


def write_envelopes(path: Path, envelopes: Sequence[Envelope]) -> None:
    """Store envelopes in a run, each in place of any other of its model and corruption.

    The cells that an interrupted search has left unfinished are no longer planned.
    """
    folder = RunFolder(path)
    with exclusive(path / ".lock", path):
        manifest = folder.manifest()
        latest = {
            (envelope.model, envelope.seed, envelope.corruption): envelope
            for envelope in (*manifest.envelopes, *envelopes)
        }
        planned = tuple(
            slot
            for slot in manifest.planned
            if slot.condition not in manifest.searched or folder.cell_path(slot).exists()
        )
        changes = {"envelopes": tuple(latest.values()), "planned": planned}
        folder.write_manifest(manifest.model_copy(update=changes))


def _with_kept_decisions(
    folder: RunFolder, old: Manifest, merged: Manifest, keys: Mapping[Slot, str], overwrite: bool
) -> Manifest:
    """A model that is written again keeps its decision, unless it is overwritten or has other weights."""
    written, before = {slot.model_key for slot in keys}, {model.key: model for model in old.models}
    models = []
    for model in merged.models:
        earlier = before.get(model.key)
        if model.key not in written or earlier is None or earlier.decision is None:
            models.append(model)
        elif overwrite or earlier.weights != model.weights:
            note(f"{folder.path} forgets the decision of {with_seed(*model.key)}: {earlier.decision}.")
            models.append(model.with_decision(None))
        else:
            models.append(model.with_decision(earlier.decision))
    return merged.model_copy(update={"models": tuple(models)})


def _stored_manifest(folder: RunFolder, keys: Mapping[Slot, str], overwrite: bool) -> Manifest | None:
    """The folder's manifest. Without a sound one, `overwrite` keeps just the cells that `keys` vouch for."""
    problem = "has cells but no manifest.json" if folder.cell_paths() else None
    if folder.manifest_path.exists():
        try:
            return folder.manifest()
        except DamagedError:
            problem = "has a manifest.json that is damaged or was not written by robustmed"
    if problem and not overwrite:
        raise ConflictError(f"{folder.path} {problem}. Choose another --out, or pass --overwrite.")
    wanted = {folder.cell_path(slot): key for slot, key in keys.items()}
    for path in folder.cell_paths():
        if (key := _stored_key(path)) and key != wanted.get(path):
            path.unlink()
    return None


def _reconcile(
    folder: RunFolder,
    old: Manifest,
    new: Manifest,
    keys: Mapping[Slot, str],
    overwrite: bool,
    changed_models: Sequence[ModelRecord],
) -> Manifest:
    """Refuse or remove the cells that conflict with `new`, and give the manifest of old and new together."""
    planned = dict.fromkeys(old.planned)

    def discard(slots: list[Slot], what: str) -> None:
        paths = [folder.cell_path(slot) for slot in slots if folder.cell_path(slot).exists()]
        if paths and not overwrite:
            raise ConflictError(f"{folder.path} holds {what}. Choose another --out, or pass --overwrite.")
        for path in paths:
            path.unlink()
        for slot in slots:
            planned.pop(slot, None)

    if changes := protocol_changes(old.protocol, new.protocol, strict=True):
        discard(list(planned), f"results of another protocol ({'; '.join(changes)})")
        if old.protocol.images != new.protocol.images:
            (folder.path / attributes.FILE).unlink(missing_ok=True)
        for path in (*folder.validation.cell_paths(), folder.validation.manifest_path):
            path.unlink(missing_ok=True)
        return new

    models = {(model.name, model.seed): model for model in old.models}
    stale = [slot for slot, key in keys.items() if _stored_key(folder.cell_path(slot)) not in (None, key)]
    for model in new.models:
        its_slots = list(filter(model.owns, planned))
        if models.get((model.name, model.seed), model).weights != model.weights:
            discard(its_slots, f"results of other weights or code under the name '{model.name}'")
        elif model in changed_models:
            discard(
                its_slots,
                f"other predictions than '{model.name}' makes now, so something that it reads has changed",
            )
            folder.validation.cell_path(model.slot(CLEAN)).unlink(missing_ok=True)
        elif model.weights is None and set(its_slots) & set(stale):  # imported, so only its predictions tell
            discard(its_slots, f"other predictions under the name '{model.name}'")
        models[model.name, model.seed] = model
    outdated = outdated_conditions(old, new)
    for changed, what in (
        (changed_conditions(old, new), "from other code or parameters"),
        (unrecorded_conditions(old, new), "with no record of its code, which may have changed"),
        (outdated, "from an earlier version of your code"),
    ):
        discard(
            [s for s in planned if s.condition in changed],
            f"other predictions for {listing(changed, 3)}, {what}",
        )
    for name in rescaled_faults(old, new):
        discard(
            [slot for slot in planned if slot.corruption == name],
            f"levels of {name} in {scale_words(old, name)}, and not in {scale_words(new, name)}",
        )
    discard(stale, f"other predictions for {listing(dict.fromkeys(stale), 3)}")
    rewritten = {slot.corruption for slot in keys}
    merged = {
        "models": tuple(models.values()),
        "conditions": _without(old.conditions, outdated) | new.conditions,
        "sources": _without(old.sources, outdated) | new.sources,
        "faults": {name: scale for name, scale in old.faults.items() if name not in rewritten} | new.faults,
        "searched": only_searched([old, new]),
        "planned": tuple(planned | dict.fromkeys(keys)),
        "bins": new.bins or old.bins,
        "envelopes": old.envelopes_within(planned),
    }
    return new.model_copy(update=merged)


def _without(digests: Mapping[Condition, str], dropped: Sequence[Condition]) -> dict[Condition, str]:
    return {condition: digest for condition, digest in digests.items() if condition not in dropped}


def _stored_key(path: Path) -> str | None:
    """The key of the cell at `path`, if there is one. A damaged cell is removed."""
    try:
        return read_key(path) if path.exists() else None
    except InputError:
        _remove_damaged(path)
        return None


def _remove_damaged(path: Path) -> None:
    warn(f"{path} is damaged. It is computed again.")
    path.unlink()
