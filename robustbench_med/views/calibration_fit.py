"""Fits a calibration to predictions for validation images."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import log_softmax

from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.classes import class_indices, sorted_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.splits import check_validation_size
from robustbench_med.formats.calibration import Calibration
from robustbench_med.formats.run import Cell
from robustbench_med.metrics import DEFAULT_BINS, score
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.metrics.sample import floors_of_zeros, normalised
from robustbench_med.stats.intervals import NEGLIGIBLE
from robustbench_med.tasks import Task

_INVERSE_TEMPERATURES = (0.02, 50)


def fit_temperature(probabilities: Floats, labels: Indices) -> Calibration:
    """Fit the temperature of least NLL. It is 1 if no other is better, and an error if none is the best."""
    from scipy.optimize import minimize_scalar

    unfitted = Calibration(method="temperature", floors=floors_of_zeros(probabilities))
    logits = unfitted.logs_of(probabilities)

    def nll(inverse: float) -> float:
        return float(-log_softmax(logits * inverse, axis=1)[np.arange(len(labels)), labels].mean())

    _check_has_mistakes(probabilities, labels, "temperature")
    found = float(minimize_scalar(nll, bounds=_INVERSE_TEMPERATURES, method="bounded").x)  # convex in 1/T
    inverse, classes = found if nll(found) < nll(1) - NEGLIGIBLE else 1.0, probabilities.shape[1]
    if any(math.isclose(inverse, bound, rel_tol=0.01) for bound in _INVERSE_TEMPERATURES):
        cause = "know next to nothing of these labels" if inverse < 1 else "hardly differ from each other"
        raise InputError(
            f"The temperature's fit ended at its bound, {1 / inverse:.2g}, since the validation "
            f"probabilities {cause}. Check the labels and the order of the classes, or leave the "
            "calibration out."
        )
    return unfitted.model_copy(update={"scales": (inverse,) * classes, "biases": (0.0,) * classes})


def _check_has_mistakes(probabilities: Floats, labels: Indices, method: str) -> None:
    """Without a mistake, a surer model always fits better, so the fit would only end at its bound."""
    if (probabilities.argmax(axis=1) == labels).all():
        raise InputError(
            f"No validation prediction is wrong, so a {method} calibration has no best value: it would make "
            "the model certain of everything. Add validation images, or leave the calibration out."
        )


def fit_logistic(probabilities: Floats, labels: Indices) -> Calibration:
    """netcal's vector scaling; for two classes, Platt scaling."""
    from netcal.scaling import LogisticCalibration

    unfitted = Calibration(method="logistic", floors=floors_of_zeros(probabilities))
    floored = np.exp(unfitted.logs_of(probabilities))
    # Of two classes netcal reads only the second, so that one must show the floor of the first.
    fitted = LogisticCalibration().fit(normalised(floored) if floored.shape[1] == 2 else floored, labels)
    scales, biases = (np.ravel(each).tolist() for each in (fitted.weights, fitted.intercept))
    if probabilities.shape[1] == 2:
        scales, biases = scales * 2, [0.0, *biases]
    calibration = unfitted.model_copy(update={"scales": tuple(scales), "biases": tuple(biases)})
    _check_has_mistakes(calibration(probabilities), labels, "logistic")
    return calibration


def fit_per_class(probabilities: Floats, labels: Indices, *, isotonic: bool) -> Calibration:
    """netcal's isotonic regression or histogram binning, each class against the rest, read off as a table."""
    from netcal.binning import HistogramBinning, IsotonicRegression

    knots, values = [], []
    for index, column in enumerate(probabilities.T):
        fitted = (IsotonicRegression() if isotonic else HistogramBinning(DEFAULT_BINS)).fit(
            column, (labels == index).astype(int)
        )
        places = np.unique(column) if isotonic else (np.arange(DEFAULT_BINS) + 0.5) / DEFAULT_BINS
        mapped = np.ravel(fitted.transform(places))
        if isotonic:
            corner = (np.diff(mapped, prepend=-1) != 0) | (np.diff(mapped, append=2) != 0)
            places, mapped = places[corner], mapped[corner]
        knots.append((places if isotonic else np.arange(1, DEFAULT_BINS) / DEFAULT_BINS).tolist())
        values.append(mapped.tolist())
    return Calibration(
        method="isotonic" if isotonic else "histogram", knots=tuple(knots), values=tuple(values)
    )


FITTERS: dict[str, Callable[[Floats, Indices], Calibration]] = {
    "temperature": fit_temperature,
    "logistic": fit_logistic,
    "isotonic": partial(fit_per_class, isotonic=True),
    "histogram": partial(fit_per_class, isotonic=False),
}


def check_fittable(method: str, task: Task, classes: Sequence[str], labels: Indices) -> None:
    """Refuse a per-class calibration for another task, or if the validation labels lack a class."""
    if method == "temperature":
        return
    task.check_one_label(f"{method.capitalize()} calibration", "Use temperature.")
    present = set(labels.tolist())
    absent = [name for index, name in enumerate(classes) if index not in present]
    if absent:
        raise InputError(
            f"No validation image has the class {listing(absent)}, so {method} calibration cannot be fitted. "
            "Use temperature."
        )


def fit_calibration(method: str, cells: Sequence[Cell], classes: Sequence[str]) -> Calibration:
    """Fit one model's validation cells, and give the calibration for probabilities in the order `classes`.

    The fit sees classes and images sorted by name, so that no order that they came in can change it.
    """
    by_name = sorted_classes(cells[0].classes)
    ordered = [cell.in_class_order(by_name).sorted_by_id() for cell in cells]
    probabilities = np.concatenate([cell.probabilities for cell in ordered])
    labels = np.concatenate([cell.labels for cell in ordered])
    check_fittable(method, task := cells[0].task, by_name, labels)
    check_validation_size(len(cells[0].ids))
    if not task.exclusive:  # each known label is a case of two classes
        risks, labels = probabilities[labels != UNKNOWN], labels[labels != UNKNOWN]
        probabilities = np.column_stack([1 - risks, risks])
    calibration = FITTERS[method](probabilities, labels)
    before, after = score(probabilities, labels), score(calibration(probabilities), labels)
    if calibration.temperature:
        note(f"Temperature of {cells[0].slot.model}: {calibration.temperature:.3f}.")
    note(
        f"On the {len(labels):,} predictions that it was fitted to: "
        + ", ".join(f"{name.upper()} {before[name]:.3f} → {after[name]:.3f}" for name in ("nll", "ece"))
    )
    fitted_on = tuple(cell.slot.condition for cell in cells)
    if not task.exclusive:
        return Calibration(
            method="temperature",
            scales=calibration.scales[:1] * len(classes),
            fitted_on=fitted_on,
            of_findings=True,
            floors=calibration.floors,
        )
    return calibration.reordered(class_indices(classes, by_name)).model_copy(update={"fitted_on": fitted_on})
