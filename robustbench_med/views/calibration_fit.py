"""Fits a calibration to a model's predictions for validation images.

Each method's fit takes N×C probabilities and N class indices. `fit_calibration` takes stored cells.
"""

import math
from collections.abc import Callable, Sequence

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
from robustbench_med.metrics.probabilities import floors_of_zeros
from robustbench_med.stats.intervals import NEGLIGIBLE
from robustbench_med.tasks import Feature, Task

# SciPy's optimisers and netcal are imported where they are used, because they are slow to load.
# `netcal.scaling` is never imported: it loads pyro, which needs a torch that has TorchScript.

_SCALE_BOUNDS = (0.02, 50)  # of one over the temperature


def fit_temperature(probabilities: Floats, labels: Indices) -> Calibration:
    """Temperature scaling: find the T for which softmax(ln p / T) has the least NLL (Guo et al., 2017).

    T is 1 if no other value is better. It is an `InputError` if no value is the best.

    Example:
        A model that is 90% sure, and right three times in four:

        >>> round(fit_temperature(np.tile([0.9, 0.1], (4, 1)), np.array([0, 0, 0, 1])).temperature, 3)
        2.0
    """
    from scipy.optimize import minimize_scalar

    _check_has_mistakes(probabilities, labels, "temperature")
    unfitted = Calibration(method="temperature", floors=floors_of_zeros(probabilities))
    logits = unfitted.logs_of(probabilities)
    n_images, n_classes = probabilities.shape

    def nll(scale: float) -> float:
        """It is convex in the scale, 1/T, though not in T."""
        return float(-log_softmax(logits * scale, axis=1)[np.arange(n_images), labels].mean())

    best = float(minimize_scalar(nll, bounds=_SCALE_BOUNDS, method="bounded").x)
    scale = best if nll(best) < nll(1) - NEGLIGIBLE else 1.0
    if any(math.isclose(scale, bound, rel_tol=0.01) for bound in _SCALE_BOUNDS):
        cause = "know next to nothing of these labels" if scale < 1 else "hardly differ from each other"
        raise InputError(
            f"The temperature's fit ended at its bound, {1 / scale:.2g}, since the validation "
            f"probabilities {cause}. Check the labels and the order of the classes, or leave the "
            "calibration out."
        )
    return unfitted.model_copy(update={"scales": (scale,) * n_classes, "biases": (0.0,) * n_classes})


def fit_logistic(probabilities: Floats, labels: Indices) -> Calibration:
    """Vector scaling: find each class's scale and bias for the least NLL of softmax(scales × ln p + biases).

    For two classes it is Platt scaling, with one scale and one bias on the log-odds. The start, the optimiser
    and its tolerances are those of netcal's `LogisticCalibration`, so the two fits agree.

    It is an `InputError` if the fit gets every image right, since then no values are the best.
    """
    from scipy.optimize import minimize

    unfitted = Calibration(method="logistic", floors=floors_of_zeros(probabilities))
    logits = unfitted.logs_of(probabilities)
    n_classes = probabilities.shape[1]
    one_hot = labels[:, None] == np.arange(n_classes)

    # The free parameters, times these matrices, are the classes' scales and their biases.
    if n_classes == 2:
        to_scales, to_biases = np.array([[1.0, 1.0]]), np.array([[0.0, 1.0]])
    else:
        to_scales = to_biases = np.eye(n_classes)

    def scales_and_biases(parameters: Floats) -> tuple[Floats, Floats]:
        free_scales, free_biases = np.split(parameters, 2)
        return free_scales @ to_scales, free_biases @ to_biases

    def nll_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        scales, biases = scales_and_biases(parameters)
        log_probabilities = log_softmax(logits * scales + biases, axis=1)
        residuals = np.exp(log_probabilities) - one_hot
        by_scales, by_biases = (residuals * logits).mean(axis=0), residuals.mean(axis=0)
        gradient = np.concatenate([to_scales @ by_scales, to_biases @ by_biases])
        return float(-log_probabilities[one_hot].mean()), gradient

    no_change = np.concatenate([np.ones(len(to_scales)), np.zeros(len(to_biases))])
    scales, biases = scales_and_biases(minimize(nll_and_gradient, no_change, jac=True, method="L-BFGS-B").x)
    fitted = unfitted.model_copy(update={"scales": tuple(scales.tolist()), "biases": tuple(biases.tolist())})
    _check_has_mistakes(fitted(probabilities), labels, "logistic")
    return fitted


def _check_has_mistakes(probabilities: Floats, labels: Indices, method: str) -> None:
    """Without a mistake, a surer model always fits better, so the fit would only end at its bound."""
    if (probabilities.argmax(axis=1) == labels).all():
        raise InputError(
            f"No validation prediction is wrong, so a {method} calibration has no best value: it would make "
            "the model certain of everything. Add validation images, or leave the calibration out."
        )


def fit_isotonic(probabilities: Floats, labels: Indices) -> Calibration:
    """netcal's isotonic regression: for each class against the rest, the best line that never falls."""
    from netcal.binning import IsotonicRegression

    knots, values = [], []
    for index, probability in enumerate(probabilities.T):
        fitted = IsotonicRegression().fit(probability, (labels == index).astype(int))
        line = fitted._iso  # scikit-learn's estimator, which netcal wraps, has the corners
        knots.append(line.X_thresholds_.tolist())
        values.append(line.y_thresholds_.tolist())
    return Calibration(method="isotonic", knots=tuple(knots), values=tuple(values))


def fit_histogram(probabilities: Floats, labels: Indices) -> Calibration:
    """netcal's histogram binning: how often each class is the label, in each bin of its probability."""
    from netcal.binning import HistogramBinning

    inner_edges = np.arange(1, DEFAULT_BINS) / DEFAULT_BINS
    centres = (np.arange(DEFAULT_BINS) + 0.5) / DEFAULT_BINS
    values = []
    for index, probability in enumerate(probabilities.T):
        fitted = HistogramBinning(DEFAULT_BINS).fit(probability, (labels == index).astype(int))
        values.append(np.ravel(fitted.transform(centres)).tolist())
    return Calibration(method="histogram", knots=(inner_edges.tolist(),) * len(values), values=tuple(values))


FITTERS: dict[str, Callable[[Floats, Indices], Calibration]] = {
    "temperature": fit_temperature,
    "logistic": fit_logistic,
    "isotonic": fit_isotonic,
    "histogram": fit_histogram,
}


def check_fittable(method: str, task: Task, classes: Sequence[str], labels: Indices) -> None:
    """Refuse a per-class calibration for another task, or if the validation labels lack a class."""
    if method == "temperature":
        return
    task.require(Feature.PER_CLASS_CALIBRATION, f"{method.capitalize()} calibration")
    present = set(labels.tolist())
    absent = [name for index, name in enumerate(classes) if index not in present]
    if absent:
        raise InputError(
            f"No validation image has the class {listing(absent)}, so {method} calibration cannot be fitted. "
            "Use temperature."
        )


def fit_calibration(method: str, cells: Sequence[Cell], classes: Sequence[str]) -> Calibration:
    """Fit a calibration to one model's validation predictions, and say what it gains on them.

    The fit sees classes and images sorted by name, so that no order that they came in can change it.

    Args:
        method: a key of `FITTERS`.
        cells: the model's predictions for the validation images, under one condition or several.
        classes: the order of the probabilities that the calibration will be applied to.
    """
    task, by_name = cells[0].task, sorted_classes(cells[0].classes)
    ordered = [cell.in_class_order(by_name).sorted_by_id() for cell in cells]
    probabilities = np.concatenate([cell.probabilities for cell in ordered])
    labels = np.concatenate([cell.labels for cell in ordered])
    check_fittable(method, task, by_name, labels)
    check_validation_size(len(cells[0].ids))

    probabilities, labels = task.calibration_cases(labels, probabilities)
    calibration = FITTERS[method](probabilities, labels)
    _note_gain(cells[0].slot.model, calibration, probabilities, labels)

    fitted_on = tuple(cell.slot.condition for cell in cells)
    for_the_task = task.calibration_fields(calibration.scales, classes) | {"fitted_on": fitted_on}
    return calibration.model_copy(update=for_the_task).reordered(class_indices(classes, by_name))


def _note_gain(model: str, calibration: Calibration, probabilities: Floats, labels: Indices) -> None:
    before, after = score(probabilities, labels), score(calibration(probabilities), labels)
    if calibration.temperature:
        note(f"Temperature of {model}: {calibration.temperature:.3f}.")
    changes = ", ".join(f"{key.upper()} {before[key]:.3f} → {after[key]:.3f}" for key in ("nll", "ece"))
    note(f"On the {len(labels):,} predictions that it was fitted to: {changes}")
