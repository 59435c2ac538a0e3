"""The views that a user asks for, which every command on runs takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from robustbench_med.core.errors import InputError, unknown
from robustbench_med.runs.run import Run
from robustbench_med.runs.sources import RunSource, open_runs
from robustbench_med.views.calibration import Recalibration
from robustbench_med.views.calibration_fit import FITTERS
from robustbench_med.views.validation import ValidationCells

View = Callable[[Sequence[Run]], list[Run]]


@dataclass(frozen=True)
class Views:
    """Calling it applies the views, in the order of the fields."""

    calibrate: str | None = None
    fit_on: Sequence[RunSource] = ()

    def __post_init__(self) -> None:
        if self.calibrate is not None and self.calibrate not in FITTERS:
            raise unknown("calibration method", self.calibrate, FITTERS)
        if self.calibrate and not self.fit_on:
            raise InputError("--calibrate needs --fit-on RUN: the same models evaluated with --split val.")
        if self.fit_on and not self.calibrate:
            raise InputError("--fit-on does nothing alone. Say what to fit, as in --calibrate temperature.")

    def __bool__(self) -> bool:
        return bool(self._views)

    def __call__(self, runs: Sequence[Run]) -> list[Run]:
        for view in self._views:
            runs = view(runs)
        return list(runs)

    @cached_property
    def _views(self) -> list[View]:
        views: list[View] = []
        if self.calibrate:
            views.append(Recalibration(self.calibrate, ValidationCells(open_runs(self.fit_on, files=True))))
        return views
