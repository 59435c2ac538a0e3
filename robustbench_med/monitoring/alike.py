"""Makes sure that both sides are decided alike, so that no figure moves unless the cases have."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError
from robustbench_med.formats.run import Cell
from robustbench_med.monitoring.cases import Cases, cases_of, through_views
from robustbench_med.monitoring.estimates import AccuracyEstimator, has_corruptions
from robustbench_med.monitoring.parts import Part
from robustbench_med.monitoring.rounding import SharedRounding
from robustbench_med.runs.run import Run
from robustbench_med.tasks import Feature

_MOST_MOVED = 0.01  # how far rounding may move a share of the cases, and still be ignored


def both_sides_alike(new: Cell, reference: Cell, run: Run, viewed: Run) -> tuple[Part, AccuracyEstimator]:
    """All the cases of both sides under the reference's views, and what estimates their accuracy.

    The distance is always between values that are rounded alike. The other figures are too, if one side was
    saved with so few digits that they would move by that alone.

    Args:
        new: the new predictions, as from `with_inputs`.
        reference: likewise, the reference's clean ones.
        run: the reference as it is stored.
        viewed: the same under its fitted views.
    """
    rounding = SharedRounding.of(new, reference) if new.task.supports(Feature.PROBABILITY_VIEWS) else None
    _check_folds(reference, viewed, rounding)

    def estimator_of(shown: Iterable[Cell]) -> AccuracyEstimator:
        return AccuracyEstimator.of(shown if has_corruptions(run) else (), run.manifest.faults)

    exact = [cases_of(cell, viewed, rounding) for cell in (new, reference)]
    estimator = estimator_of(viewed.cells())
    if rounding and rounding.loses_digits:
        rounded = [
            replace(cases_of(rounding.as_predictions(cell), viewed, rounding), compared=cases.compared)
            for cell, cases in zip((new, reference), exact, strict=True)
        ]
        moved = max(_largest_move(*pair, estimator) for pair in zip(exact, rounded, strict=True))
        if moved > _MOST_MOVED:
            caveat(
                f"One side's probabilities were saved with {rounding.coarser.name}, which alone moves a rate "
                f"or an estimate by {moved:.3f}. So both sides are rounded alike, and the figures are not "
                "quite the device's own.",
                "Save the probabilities with all their digits, or save logits.",
            )
            stored = (_with_units_of(reference, cell) for cell in run.cells())
            shown = (through_views(viewed, rounding.as_predictions(cell)) for cell in stored)
            return Part(None, rounded[0], rounded[1]), estimator_of(shown)
    return Part(None, exact[0], exact[1]), estimator


def _with_units_of(clean: Cell, cell: Cell) -> Cell:
    """A stored cell with the lesions, patients or other units that were found for the clean one."""
    row_of = {image: row for row, image in enumerate(clean.ids)}
    units = {kind: [names[row_of[image]] for image in cell.ids] for kind, names in clean.units.items()}
    return replace(cell, units=units)


def _largest_move(exact: Cases, rounded: Cases, estimator: AccuracyEstimator) -> float:
    """The most that rounding moves a flag rate, the share that is answered, or the estimated accuracy."""

    def shares(cases: Cases) -> list[float]:
        answered = cases.with_an_answer()
        flag_rates = [] if cases.flagged is None else cases.flagged.mean(axis=0).tolist()
        estimate = None if answered.confidence is None else estimator.estimate(answered.confidence, None)
        accuracy = estimate.estimated_accuracy if estimate else 0.0
        return [*flag_rates, len(answered.ids) / len(cases.ids), accuracy]

    return float(np.abs(np.subtract(shares(exact), shares(rounded))).max())


def _check_folds(reference: Cell, viewed: Run, rounding: SharedRounding | None) -> None:
    """A cross-validation is a doubtful reference, and none at all if its folds have fits of their own."""
    n_folds = len(viewed.manifest.models[0].folds)
    if n_folds < 2:
        return
    by_fold = [cases_of(reference, of_fold, rounding) for of_fold in viewed.fold_runs.values()]
    if not all(cases.is_decided_like(by_fold[0]) for cases in by_fold[1:]):
        raise InputError(
            f"{viewed.path} pools {n_folds} folds that each have their own threshold, calibration or cut, "
            "and the new cases are in no fold. Give the run of the one model that was released. Or set those "
            "fits aside, and give one decision for all, as with --positive CLASS --threshold T."
        )
    caveat(
        f"The reference pools the models of {n_folds} folds. One model's outputs can differ from theirs "
        "without any shift.",
        "Give the run of the one model that was released.",
    )
