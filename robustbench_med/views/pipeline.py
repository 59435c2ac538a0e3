"""Passes runs through the views that a user asks for, one after the other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import model_validator

from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.errors import InputError
from robustbench_med.formats.run import Protocol
from robustbench_med.options.declaration import Options, option
from robustbench_med.options.files import FileOptions
from robustbench_med.runs.run import Run
from robustbench_med.runs.sources import check_has_files, open_runs
from robustbench_med.views.columns import with_columns
from robustbench_med.views.patients import with_patients_of
from robustbench_med.views.validation import with_validation
from robustbench_med.views.view import VIEWS, View


class Views(Options):
    """The views that a user asks for, and the inputs that they share. Calling it applies them to runs.

    Example:
        >>> views = Views.of({"by": "sex", "calibrate": "temperature"})
        >>> [type(view).__name__ for view in views.steps]
        ['Recalibration', 'Subgroups']
    """

    heading: ClassVar[str] = "Inputs of the views"

    steps: tuple[View, ...] = ()  # in the order in which they are applied
    files: FileOptions = FileOptions()
    fit_on: tuple[Any, ...] = option(
        "The same models' validation predictions, on which a calibration or threshold is fitted. Default: "
        "those that `evaluate` has kept in the run.",
        (),
        metavar="RUN",
        typed_as=Path,
    )
    metadata: Path | None = option(
        "A table with the images' lesions, patients or other columns that the run lacks.", metavar="TABLE"
    )

    @classmethod
    def subgroups(cls) -> dict[str, type[Options]]:
        """Each registered view is a group of options."""
        return {kind.__name__: kind for kind in VIEWS} | super().subgroups()

    @classmethod
    def _assembled(cls, values: Mapping[str, Any], subgroups: Mapping[str, Options]) -> Self:
        steps = [group for group in subgroups.values() if isinstance(group, View) and group.is_asked_for]
        return super()._assembled({**values, "steps": steps}, {"files": subgroups["files"]})

    @model_validator(mode="after")
    def _validation_is_used(self) -> Self:
        if self.fit_on and not self.option_needing_validation:
            raise InputError(
                "--fit-on does nothing alone. Say what to fit, as in --calibrate temperature or "
                "--at-sensitivity 0.9."
            )
        return self

    @property
    def option_needing_validation(self) -> str | None:
        """The first flag that needs validation predictions, if any does."""
        return next(filter(None, (view.option_needing_validation for view in self.steps)), None)

    @property
    def needs_own_validation(self) -> bool:
        """Whether a view is to be fitted, and the user has named no predictions for that."""
        return self.option_needing_validation is not None and not self.fit_on

    @property
    def columns(self) -> list[str]:
        """The attributes of the images that the views read."""
        return [column for view in self.steps for column in view.columns]

    def only(self, is_kept: Callable[[View], bool], *, metadata: bool = True) -> Self:
        """Just some of the views, with or without the table of --metadata."""
        steps = tuple(filter(is_kept, self.steps))
        return self.replace(steps=steps, metadata=self.metadata if metadata else None)

    def check(self, protocol: Protocol) -> None:
        """Refuse a test that any of the views cannot be applied to."""
        for view in self.steps:
            view.check(protocol)

    def __call__(self, runs: Sequence[Run]) -> list[Run]:
        """The runs as the views show them. Whatever follows cannot tell the result from stored runs."""
        check_has_files([*runs, *self.fit_on], self.files)
        for run in runs:
            self.check(run.manifest.protocol)
        with collected_caveats() as caveats:
            runs = self._with_inputs(runs)
            for view in self.steps:
                runs = [_seen_through(view, run) for run in runs]
        return [run.with_caveats(caveats) for run in runs]

    def _with_inputs(self, runs: Sequence[Run]) -> Sequence[Run]:
        """The runs with the patients, the columns and the validation cells that the views will need."""
        runs = with_columns(runs, self.columns, self.metadata)
        if self.metadata:
            runs = [with_patients_of(self.metadata, run) for run in runs]
        if self.option_needing_validation:
            runs = with_validation(runs, self._validation_runs, self.option_needing_validation)
        return runs

    @cached_property
    def _validation_runs(self) -> list[Run]:
        return open_runs(self.fit_on, self.files.for_validation()) if self.fit_on else []


def _seen_through(view: View, run: Run) -> Run:
    """Apply a view to a run. Its validation cells change too, so the next view is fitted on what it sees."""
    fit = view.fit(run)
    viewed = replace(run.changed(fit.apply), validation=lambda: map(fit.apply, run.validation()))
    return fit.describe(viewed)
