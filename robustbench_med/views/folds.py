"""Fits and applies views to each fold of a pooled run on its own, so that no fit sees its own test cases."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from robustbench_med.core.console import is_quiet, notes_prefixed
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.folds import FOLD
from robustbench_med.runs.folds import pooled_run, runs_of_folds
from robustbench_med.runs.run import Run

FITTED_BY_FOLD = "Each fold is fitted on its own validation cases, which other folds may test."
# Takes runs and the validation runs that the user has named, and gives the runs as the views show them.
Viewing = Callable[[list[Run], Sequence[Run]], list[Run]]


def fold_by_fold(viewing: Viewing, runs: list[Run], fit_on: Sequence[Run], *, fits: bool) -> list[Run]:
    """The runs as `viewing` shows them. A pooled run is taken apart for that, and then pooled again.

    Args:
        fit_on: the runs of --fit-on. A fold gets only the validation predictions of that fold.
        fits: whether anything is fitted on validation.
    """
    parts, validation = [runs_of_folds(run) for run in runs], [runs_of_folds(run) for run in fit_on]
    viewed = dict(enumerate(runs))
    whole = [place for place, of_run in enumerate(parts) if not of_run]
    if whole:
        candidates = [
            part for run, own in zip(fit_on, validation, strict=True) for part in own.values() or [run]
        ]
        viewed.update(zip(whole, viewing([runs[place] for place in whole], candidates), strict=True))
    for fold in dict.fromkeys(fold for of_run in parts for fold in of_run):
        having = [of_run for of_run in parts if fold in of_run]
        candidates = [of_run[fold] for of_run in validation if fold in of_run]
        if fit_on and not candidates:
            given = listing(run.path for run in fit_on)
            raise InputError(
                f"Each fold is fitted on its own validation predictions, but {given} has none of fold "
                f"{fold}. Give every fold's, as runs or in a file with a `{FOLD}` column: --fit-on RUN"
            )
        with nullcontext() if is_quiet() else notes_prefixed(f"Fold {fold}: "):
            shown = viewing([of_run[fold] for of_run in having], candidates)
        for of_run, part in zip(having, shown, strict=True):
            of_run[fold] = replace(part, notes=[*part.notes, FITTED_BY_FOLD]) if fits else part
    return [pooled_run(of_run) if of_run else viewed[place] for place, of_run in enumerate(parts)]
