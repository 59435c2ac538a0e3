"""The run folder: a manifest, and one file per finished cell."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from robustbench_med.errors import InputError, listing, warn
from robustbench_med.runs.cell_file import file_name, read_cell, write_cell
from robustbench_med.runs.schema import FORMAT_VERSION, Cell, Manifest, ModelRecord, Protocol, Slot
from robustbench_med.runs.seen import is_seen, seen_by
from robustbench_med.storage import atomic_write, exclusive, parse_record


class ConflictError(InputError):
    """The folder holds results that the new ones must not be mixed with."""


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def manifest_path(self) -> Path:
        return self.path / "manifest.json"

    @property
    def profile_path(self) -> Path:
        return self.path / "profile.json"

    def manifest(self) -> Manifest:
        if not self.manifest_path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        return parse_record(Manifest, self.manifest_path.read_bytes(), FORMAT_VERSION, self.manifest_path)

    def cell_path(self, slot: Slot) -> Path:
        return self.path / "cells" / file_name(slot)

    def cell_paths(self) -> list[Path]:
        return sorted((self.path / "cells").glob("[!.]*.parquet"))

    def stored_key(self, slot: Slot) -> str | None:
        """None if the cell is missing or damaged."""
        try:
            return read_cell(self.cell_path(slot))[1]
        except InputError:
            return None

    def cells(self) -> Iterator[Cell]:
        """Every finished cell, one at a time."""
        manifest = self.manifest()
        for path in self.cell_paths():
            try:
                yield _marked(read_cell(path)[0], manifest)
            except InputError as error:
                raise InputError(f"{error} Repeat the command that made the run, to replace it.") from error


@dataclass(frozen=True)
class RunWriter:
    run: Run
    manifest: Manifest
    keys: Mapping[Slot, str]

    def finished(self, slot: Slot) -> bool:
        return self.run.cell_path(slot).exists()

    def read(self, slot: Slot) -> Cell:
        return _marked(read_cell(self.run.cell_path(slot))[0], self.manifest)

    def write(self, cell: Cell) -> None:
        write_cell(self.run.cell_path(cell.slot), cell, self.keys[cell.slot])


@contextmanager
def open_run(
    path: Path, manifest: Manifest, keys: Mapping[Slot, str], *, overwrite: bool = False
) -> Iterator[RunWriter]:
    """Create or extend a run with the slots in `keys`, each with a digest of all that determines its cell.

    Inside, a slot that is finished is sure to hold its key's predictions.
    """
    if path.is_file():
        raise InputError(f"{path} is a file, but a run is a folder. Choose another --out.")
    run, manifest = Run(path), manifest.model_copy(update={"planned": tuple(keys)})
    with exclusive(path / ".lock", path):
        if run.manifest_path.exists():
            manifest = _reconcile(run, manifest, keys, overwrite)
        elif run.cell_paths():
            raise InputError(f"{path} has cells but no manifest.json. Choose another --out.")
        (path / "cells").mkdir(exist_ok=True)
        with atomic_write(run.manifest_path) as file:
            file.write(manifest.model_dump_json(indent=2).encode())
        yield RunWriter(run, manifest, keys)


def _reconcile(run: Run, new: Manifest, keys: Mapping[Slot, str], overwrite: bool) -> Manifest:
    """Refuse or remove the cells that conflict with `new`, and give the manifest of old and new together."""
    old = run.manifest()
    planned = dict.fromkeys(old.planned)

    def discard(slots: list[Slot], what: str) -> None:
        paths = [run.cell_path(slot) for slot in slots if run.cell_path(slot).exists()]
        if paths and not overwrite:
            raise ConflictError(f"{run.path} holds {what}. Choose another --out, or pass --overwrite.")
        for path in paths:
            path.unlink()
        for slot in slots:
            planned.pop(slot, None)

    if old.protocol != new.protocol:
        changes = protocol_changes(old.protocol, new.protocol, strict=True)
        discard(list(planned), f"results of another protocol ({'; '.join(changes)})")
        return new

    models = {(model.name, model.seed): model for model in old.models}
    stale = [slot for slot, key in keys.items() if _sound_key(run, slot) not in (None, key)]
    for model in new.models:
        its_slots = [slot for slot in planned if _is_of(slot, model)]
        if models.get((model.name, model.seed), model).weights != model.weights:
            discard(its_slots, f"results of other weights under the name '{model.name}'")
        elif model.weights is None and set(its_slots) & set(stale):  # imported, so only its predictions tell
            discard(its_slots, f"other predictions under the name '{model.name}'")
        models[model.name, model.seed] = model
    changed = changed_conditions(old, new)
    stale += [slot for slot in planned if slot.condition in changed]
    discard(stale, f"other predictions for {listing(dict.fromkeys(stale), 3)}")
    merged = {"models": tuple(models.values()), "conditions": old.conditions | new.conditions}
    return new.model_copy(update=merged | {"planned": tuple(planned | dict.fromkeys(keys))})


def changed_conditions(there: Manifest, here: Manifest) -> list[str]:
    """The conditions that both have, but whose code or parameters differ."""
    return [name for name, key in here.conditions.items() if there.conditions.get(name, key) != key]


def _marked(cell: Cell, manifest: Manifest) -> Cell:
    seen = [name for model in manifest.models if _is_of(cell.slot, model) for name in seen_by(model)]
    return replace(cell, seen=is_seen(cell.slot.corruption, seen))


def _is_of(slot: Slot, model: ModelRecord) -> bool:
    return (slot.model, slot.seed) == (model.name, model.seed)


def protocol_changes(there: Protocol, here: Protocol, *, strict: bool) -> list[str]:
    """How two protocols differ. Unless `strict`, only in what both know and what bears on the predictions."""
    digests = {"fingerprint": "the datasets differ", "images": "the images, labels or groups differ"}
    return [
        digests.get(name, f"{name} is {old} there and {new} here")
        for (name, old), (_, new) in zip(there, here, strict=True)
        if old != new and (strict or not (old is None or new is None or name in ("origin", "ordinal")))
    ]


def _sound_key(run: Run, slot: Slot) -> str | None:
    """The stored key. A damaged cell is removed."""
    if (key := run.stored_key(slot)) is None and (path := run.cell_path(slot)).exists():
        warn(f"{path} is damaged. It is computed again.")
        path.unlink()
    return key
