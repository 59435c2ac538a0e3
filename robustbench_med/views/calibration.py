"""The view that recalibrates each model, by a fit to its validation predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from robustbench_med.formats.calibration import Calibration, CalibrationMethod
from robustbench_med.formats.run import Cell, ModelKey, Protocol, Slot
from robustbench_med.options.declaration import option
from robustbench_med.runs.run import Run
from robustbench_med.tasks import Feature, task_named
from robustbench_med.views.calibration_fit import fit_calibration
from robustbench_med.views.validation import is_flattered
from robustbench_med.views.view import Fit, View, view


@view(step=20)
class Recalibration(View):
    """Recalibrates each model. The result is another model: `net` becomes `net+temperature`."""

    heading: ClassVar[str] = "Recalibration"
    is_storable: ClassVar[bool] = True

    calibrate: CalibrationMethod | None = option(
        "Recalibrate each model's probabilities, by a fit to its clean validation predictions."
    )

    @property
    def option_needing_validation(self) -> str:
        return "--calibrate"

    def check(self, protocol: Protocol) -> None:
        task_named(protocol.task).require(Feature.PROBABILITY_VIEWS)

    def fit(self, run: Run) -> Fit:
        assert self.calibrate is not None
        classes = run.manifest.protocol.classes
        calibrations, flattered = {}, False
        for validation in run.validation():
            calibrations[validation.slot.model_key] = fit_calibration(self.calibrate, [validation], classes)
            flattered |= is_flattered(f"{validation.slot.model} is calibrated", validation, run)
        return _Calibrations(self.calibrate, calibrations, flattered)


@dataclass(frozen=True)
class _Calibrations(Fit):
    method: str
    by_model: Mapping[ModelKey, Calibration]
    flattered: bool  # some model was fitted on images that it is also scored on

    def apply(self, cell: Cell) -> Cell:
        probabilities = self.by_model[cell.slot.model_key](cell.probabilities)
        return replace(cell, slot=self._renamed(cell.slot), probabilities=probabilities)

    def describe(self, run: Run) -> Run:
        models = [
            model.recalibrated(self.by_model[model.key]).model_copy(update={"name": self._name(model.name)})
            for model in run.manifest.models
        ]
        fitted_on = (
            "images that it is also scored on, which flatters it"
            if self.flattered
            else "clean validation predictions"
        )
        return replace(
            run.with_manifest(models=tuple(models), planned=tuple(map(self._renamed, run.manifest.planned))),
            costs=(),
            unfinished=list(map(self._renamed, run.unfinished)),
            views=[*run.views, self.method],
            notes=[*run.notes, f"+{self.method} is a calibration fitted on {fitted_on}."],
        )

    def _name(self, model: str) -> str:
        return f"{model}+{self.method}"

    def _renamed(self, slot: Slot) -> Slot:
        return slot.model_copy(update={"model": self._name(slot.model)})
