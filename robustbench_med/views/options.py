"""The views that a user asks for, which every command on runs takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.keywords import many, texts
from robustbench_med.runs.run import Run
from robustbench_med.runs.sources import RunSource, open_runs
from robustbench_med.tasks import Task, task_named
from robustbench_med.views.calibration import Recalibration
from robustbench_med.views.calibration_fit import FITTERS
from robustbench_med.views.operating_point import AtThreshold
from robustbench_med.views.patients import with_patients_of
from robustbench_med.views.subgroups import Division, Subgroups
from robustbench_med.views.validation import with_validation

_THRESHOLDS = ("threshold", "at_sensitivity", "at_specificity")


@dataclass(frozen=True)
class Views:
    """Calling it applies the views: a calibration, subgroups, and an operating point."""

    calibrate: str | None = None
    fit_on: Sequence[RunSource] = ()
    positive: Sequence[str] = ()
    threshold: float | None = None
    at_sensitivity: float | None = None
    at_specificity: float | None = None
    prevalence: float | None = None
    by: Sequence[Division] = ()
    metadata: Path | None = None  # attributes beside those that the runs hold

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Views":
        """From options under the names of the commands' flags."""
        positive, metadata = options.get("positive"), options.get("metadata")
        return cls(
            **{key: options.get(key) for key in ("calibrate", *_THRESHOLDS, "prevalence")},
            fit_on=many(options.get("fit_on")),
            positive=texts(positive if isinstance(positive, str) else many(positive)) or (),
            by=[Division.parse(each) for each in many(options.get("by"))],
            metadata=Path(metadata) if metadata else None,
        )

    def __post_init__(self) -> None:
        if self.calibrate is not None and self.calibrate not in FITTERS:
            raise unknown("calibration method", self.calibrate, FITTERS)
        if self.fit_on and not self.fitted:
            raise InputError(
                "--fit-on does nothing alone. Say what to fit, as in --calibrate temperature or "
                "--at-sensitivity 0.9."
            )
        numbers = {
            key: each for key in (*_THRESHOLDS, "prevalence") if (each := getattr(self, key)) is not None
        }
        for key, value in numbers.items():
            at_an_end = (key == "threshold" and value == 0) or (key != "prevalence" and value == 1)
            if not (isinstance(value, Real) and (0 < float(value) < 1 or at_an_end)):
                raise InputError(f"{_flag(key)} is a share between 0 and 1, not {value!r}.")
        if numbers and not self.positive:
            raise InputError(f"{_flag(next(iter(numbers)))} needs the positive class: --positive CLASS")
        if len(ways := [key for key in numbers if key in _THRESHOLDS]) > 1:
            raise InputError(f"Give just one of {listing(map(_flag, ways))}.")
        if len({each.column for each in self.by}) < len(self.by):
            raise InputError("Name each column just once with --by.")

    def __bool__(self) -> bool:
        return bool(self.calibrate or self.positive or self.by)

    @property
    def fitted(self) -> str | None:
        """The first option that needs validation predictions, if any does."""
        return next((_flag(key) for key in ("calibrate", *_THRESHOLDS[1:]) if getattr(self, key)), None)

    def storable(self) -> "Views":
        """Just the views whose results a run folder can hold: the calibration, and a table's patients."""
        return Views(self.calibrate, self.fit_on if self.calibrate else (), metadata=self.metadata)

    def without_subgroups(self) -> "Views":
        """These views without --by and its --metadata, whose table is of one test set's images."""
        return replace(self, by=(), metadata=None)

    def only_subgroups(self) -> "Views":
        return Views(by=self.by, metadata=self.metadata)

    def check_task(self, task: Task) -> None:
        if task.dense and (self.calibrate or self.positive):
            raise InputError(
                "A segmentation's run keeps no pixel's probability, so it takes neither --positive nor "
                "--calibrate. "
                "Fit a temperature before evaluating: robustmed calibrate"
            )

    def __call__(self, runs: Sequence[Run]) -> list[Run]:
        for run in runs:
            self.check_task(task_named(run.manifest.protocol.task))
        with collected_caveats() as caveats:
            viewed = self._applied(runs)
        return [run.with_caveats(caveats) for run in viewed]

    def _applied(self, runs: Sequence[Run]) -> Sequence[Run]:
        if self.metadata:
            runs = [with_patients_of(self.metadata, run) for run in runs]
        if self.fitted:
            runs = with_validation(runs, self._validation_runs, self.fitted)
        if self.calibrate:
            runs = Recalibration(self.calibrate)(runs)
        if self.by:
            runs = Subgroups(self.by, self.metadata)(runs)
        if self.positive:
            numbers = self.threshold, self.at_sensitivity, self.at_specificity, self.prevalence
            runs = AtThreshold(self.positive, *numbers)(runs)
        return runs

    @cached_property
    def _validation_runs(self) -> list[Run]:
        return open_runs(self.fit_on, files=True) if self.fit_on else []


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")
