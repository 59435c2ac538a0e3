"""A run: predictions for one test set, whether from a folder, a file, a sweep or a view."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.formats.decision import Decision
from robustbench_med.formats.run import Cell, Cost, Manifest, ModelRecord, Slot


@dataclass(frozen=True)
class Run:
    """All that views and the analysis see of stored predictions."""

    path: Path
    manifest: Manifest
    cells: Callable[[], Iterator[Cell]]  # gives every finished cell, one at a time
    unfinished: Sequence[Slot] = ()  # asked for, but never computed
    costs: Sequence[Cost] = ()
    views: Sequence[str] = ()  # the names of those that it has passed through since it was opened
    notes: Sequence[str] = ()  # what they have done, in sentences
    attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by column, then by id
    validation: Callable[[], Iterator[Cell]] = lambda: iter(())  # each model's clean cell, for fitted views
    subgroups: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the ids of each, by its name
    unit: str | None = None  # what a row of a cell is, such as `lesion`, if a view has pooled the images
    images_by_unit: Mapping[str, Sequence[str]] = field(default_factory=dict)  # then their ids, by the row's
    is_decided: bool = False  # its cells show its models' decisions already
    fits: Sequence[Callable[[Cell], Cell]] = ()  # what its views do to a cell, in order, as they were fitted
    fold_runs: Mapping[str, "Run"] = field(default_factory=dict)  # those that it was pooled from, by fold
    siblings: Sequence["Run"] = ()  # the other runs of a study that `load_run` has opened as this one

    def image_ids(self) -> list[str]:
        """The ids of its images, pooled or not; none if no cell is finished."""
        if self.images_by_unit:
            return [image for images in self.images_by_unit.values() for image in images]
        return next((cell.ids for cell in self.cells()), [])

    def model_of(self, slot: Slot) -> ModelRecord:
        if (record := self.manifest.model_of(slot)) is None:
            raise InputError(f"{self.path} holds {slot}, which its manifest does not list. Remove that file.")
        return record

    def warn_if_unfinished(self) -> None:
        if self.unfinished and self.fold_runs:
            paths = listing(dict.fromkeys(run.path for run in self.fold_runs.values()))
            warn(
                f"The folds {paths} are unfinished: some of them lack {listing(self.unfinished, 3)}. "
                "Evaluate every fold under the same conditions."
            )
        elif self.unfinished:
            warn(
                f"{self.path} is unfinished: {len(self.unfinished)} of its {len(self.manifest.planned)} "
                f"cells are missing ({listing(self.unfinished, 3)}). Repeat the command that started it."
            )

    def with_manifest(self, **changes: object) -> "Run":
        """The run with other values for some fields of its manifest."""
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    def with_decisions(self, decisions: Iterable[Decision | None]) -> "Run":
        """The run whose models have these decisions, one each."""
        pairs = zip(self.manifest.models, decisions, strict=True)
        return self.with_manifest(models=tuple(model.with_decision(decision) for model, decision in pairs))

    def with_protocol(self, **changes: object) -> "Run":
        """The run with other values for some fields of its protocol."""
        return self.with_manifest(protocol=self.manifest.protocol.model_copy(update=changes))

    def with_caveats(self, caveats: Sequence[str]) -> "Run":
        """The run whose models all hold these caveats too."""
        return self.with_manifest(models=tuple(model.with_caveats(caveats) for model in self.manifest.models))

    def only(self, slots: Sequence[Slot]) -> "Run":
        """The run with just these cells, in their order."""
        wanted = set(slots)
        models = {slot.model_key: self.model_of(slot) for slot in slots}
        envelopes = self.manifest.envelopes_within(slots)
        return replace(
            self.with_manifest(models=tuple(models.values()), planned=tuple(slots), envelopes=envelopes),
            cells=lambda: (cell for cell in self.cells() if cell.slot in wanted),
            unfinished=[slot for slot in self.unfinished if slot in wanted],
        )

    def on_images(self, ids: Container[str]) -> "Run":
        """The run on just those of its images."""
        known_ids: list[str] = []
        rows: list[int] = []

        def part_of(cell: Cell) -> Cell:
            nonlocal known_ids, rows
            if cell.ids != known_ids:  # as a rule, all the cells list the images in one order
                known_ids, rows = cell.ids, [row for row, image in enumerate(cell.ids) if image in ids]
            return cell.take(rows)

        part = self.changed(part_of)
        return replace(part.with_protocol(limit=part.manifest.protocol.n), subgroups={})

    def in_memory(self) -> "Run":
        """The same run, which reads its cells no more."""
        cells: list[Cell] = []
        for cell in self.cells():
            if cells and (cell.ids, cell.groups) == (cells[0].ids, cells[0].groups):
                # The names of the images take more memory than their probabilities, so they are kept once.
                cells.append(replace(cell, ids=cells[0].ids, groups=cells[0].groups))
            else:
                cells.append(cell)
        return replace(self, cells=lambda: iter(cells))

    def in_class_order(self, classes: tuple[str, ...]) -> "Run":
        """The same run, with the same classes in another order."""
        if classes == self.manifest.protocol.classes:
            return self
        return self.changed(lambda cell: cell.in_class_order(classes)).with_protocol(classes=classes)

    def changed(self, change: Callable[[Cell], Cell]) -> "Run":
        """The run with each cell changed as it is read. Its protocol describes the new cells' images."""

        def changed_cells() -> Iterator[Cell]:
            for cell in self.cells():
                self.model_of(cell.slot)  # refuses a stray cell
                yield change(cell)

        run, before = replace(self, cells=changed_cells), next(self.cells(), None)
        if before is None:
            return run
        after = next(changed_cells())
        images = after.numbered_digest()
        is_unchanged = len(after.ids) == len(before.ids) and images == before.numbered_digest()
        return run if is_unchanged else run.with_protocol(images=images, n=len(after.ids))
