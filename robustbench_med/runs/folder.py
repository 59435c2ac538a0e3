"""The run folder: a manifest, one file per finished cell, and the models' costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from robustbench_med.core.errors import InputError
from robustbench_med.core.places import as_found, as_stored
from robustbench_med.core.storage import atomic_write, exclusive_file, parse_record
from robustbench_med.formats.cell_file import file_name, read_cell
from robustbench_med.formats.run import FORMAT_VERSION, Cell, Cost, Manifest, Slot
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run

_COSTS = TypeAdapter(list[Cost])


@dataclass(frozen=True)
class RunFolder:
    """The files of a stored run."""

    path: Path

    @property
    def manifest_path(self) -> Path:
        return self.path / "manifest.json"

    @property
    def profile_path(self) -> Path:
        return self.path / "profile.json"

    @property
    def validation(self) -> "RunFolder":
        """Where the same models' clean validation predictions are, if they were made for a view."""
        return RunFolder(self.path / "validation")

    def load(self) -> Run:
        """The run, whose cells are read only when they are asked for."""
        manifest = self.manifest()
        unfinished = [slot for slot in manifest.planned if not self.cell_path(slot).exists()]
        return Run(
            self.path,
            manifest,
            partial(self._cells_of, manifest),
            unfinished,
            self.costs(),
            attributes=attributes.stored(self.path),
        )

    def manifest(self) -> Manifest:
        if self.path.is_file():
            raise InputError(
                f"{self.path} is not a run folder. Make one: robustmed score {self.path} --out RUN"
            )
        if not self.manifest_path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        manifest = parse_record(Manifest, self.manifest_path.read_bytes(), FORMAT_VERSION, self.manifest_path)
        return manifest.with_paths(lambda place, content: as_found(place, self.path, content))

    def write_manifest(self, manifest: Manifest) -> None:
        """Store the manifest without any absolute path, since run folders get committed and sent."""
        portable = manifest.with_paths(lambda place, content: as_stored(place, self.path, content))
        models = tuple(model.without_paths() for model in manifest.models)
        portable = portable.model_copy(update={"models": models, "format_version": FORMAT_VERSION})
        with atomic_write(self.manifest_path) as file:
            file.write(portable.model_dump_json(indent=2).encode())

    def cell_path(self, slot: Slot) -> Path:
        return self.path / "cells" / file_name(slot)

    def cell_paths(self) -> list[Path]:
        return sorted((self.path / "cells").glob("[!.]*.parquet"))

    def checked_key(self, slot: Slot) -> str | None:
        """The key of a cell that can be read whole; None if it is missing or damaged."""
        try:
            return read_cell(self.cell_path(slot))[1]
        except InputError:
            return None

    def cell(self, slot: Slot) -> Cell:
        return read_cell(self.cell_path(slot))[0]

    def cells(self) -> Iterator[Cell]:
        """Every finished cell, one at a time."""
        return (cell for cell, _ in self._cells_and_keys())

    def _cells_of(self, manifest: Manifest) -> Iterator[Cell]:
        """Every finished cell, or an error at the first that another run has made."""
        for cell, key in self._cells_and_keys():
            record = manifest.model_of(cell.slot)
            belongs = record is None or key == manifest.key_of(record, cell)  # `Run.model_of` refuses None
            if len(cell.ids) != manifest.protocol.n:
                raise InputError(
                    f"{self.cell_path(cell.slot)} is damaged: it has lost or gained rows. Remove it."
                )
            if not belongs:
                raise InputError(
                    f"{self.cell_path(cell.slot)} was not made with the data, model or corruption of its "
                    "run. Repeat the command that made the run with --overwrite, to replace it."
                )
            yield cell

    def _cells_and_keys(self) -> Iterator[tuple[Cell, str]]:
        for path in self.cell_paths():
            try:
                yield read_cell(path)
            except InputError as error:
                raise InputError(f"{error} Remove it, and repeat the command that made the run.") from error

    def costs(self) -> list[Cost]:
        """What `robustmed profile --out` has stored, oldest first."""
        try:
            return _COSTS.validate_json(self.profile_path.read_bytes()) if self.profile_path.exists() else []
        except ValidationError as error:
            raise InputError(f"{self.profile_path} is damaged. Delete it, and profile again.") from error

    def add_costs(self, costs: Sequence[Cost]) -> None:
        """Store costs beside the earlier ones. Only that of the same model in the same setup is replaced."""
        replaced = {(cost.weights, cost.setup) for cost in costs}
        with exclusive_file(self.profile_path):
            kept = [cost for cost in self.costs() if (cost.weights, cost.setup) not in replaced]
            with atomic_write(self.profile_path) as file:
                file.write(_COSTS.dump_json([*kept, *costs], indent=2))
