"""The view that recalibrates each model, by a fit to its validation predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from robustbench_med.core.caveats import caveat
from robustbench_med.formats.run import Cell, ModelRecord, Slot
from robustbench_med.runs.run import Run
from robustbench_med.views.calibration_fit import fit_calibration
from robustbench_med.views.validation import shared_images


@dataclass(frozen=True)
class Recalibration:
    """A recalibrated model is another model: `net` becomes `net+temperature`."""

    method: str

    def __call__(self, runs: Sequence[Run]) -> list[Run]:
        return [self._recalibrated(run) for run in runs]

    def _recalibrated(self, run: Run) -> Run:
        manifest = run.manifest
        sources = run.validation
        fitted = {
            model: fit_calibration(self.method, [cell], manifest.protocol.classes)
            for model, cell in sources.items()
        }

        first = next(run.cells(), None)
        flattered = [
            key for key, cell in sources.items() if first and _warn_if_fitted_on(key[0], cell, first)
        ]
        images = (
            "images that it is also scored on, which flatters it"
            if flattered
            else "clean validation predictions"
        )
        notes = [*run.notes, f"+{self.method} is a calibration fitted on {images}."]

        def cells() -> Iterator[Cell]:
            for cell in run.cells():
                record = run.model_of(cell.slot)
                probabilities = fitted[record.name, record.seed](cell.probabilities)
                yield replace(cell, slot=self._slot(cell.slot), probabilities=probabilities)

        def record(model: ModelRecord) -> ModelRecord:
            recalibrated = model.recalibrated(fitted[model.name, model.seed])
            return recalibrated.model_copy(update={"name": self._name(model.name)})

        renamed = {
            "models": tuple(map(record, manifest.models)),
            "planned": tuple(map(self._slot, manifest.planned)),
        }
        classes = manifest.protocol.classes
        validation = {key: cell.in_class_order(classes) for key, cell in sources.items()}
        return replace(
            run,
            manifest=manifest.model_copy(update=renamed),
            cells=cells,
            costs=(),
            validation={
                (self._name(name), seed): replace(cell, probabilities=fitted[name, seed](cell.probabilities))
                for (name, seed), cell in validation.items()
            },
            unfinished=[self._slot(slot) for slot in run.unfinished],
            views=[*run.views, self.method],
            notes=notes,
        )

    def _name(self, name: str) -> str:
        return f"{name}+{self.method}"

    def _slot(self, slot: Slot) -> Slot:
        return slot.model_copy(update={"model": self._name(slot.model)})


def _warn_if_fitted_on(name: str, validation: Cell, scored: Cell) -> bool:
    if shared := shared_images(validation, scored):
        caveat(
            f"{name} is calibrated on {shared:,} of the {len(scored.ids):,} images that it is scored on. "
            "That flatters its results.",
            "Give --fit-on a run of the validation split.",
        )
    return bool(shared)
