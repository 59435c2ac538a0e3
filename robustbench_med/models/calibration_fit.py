"""Fits a calibration to predictions for validation images."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from robustbench_med.console import note
from robustbench_med.data.dataset import Dataset
from robustbench_med.errors import InputError, listing
from robustbench_med.metrics import DEFAULT_BINS, score
from robustbench_med.models.calibration import Calibration
from robustbench_med.models.checkpoint import Checkpoint

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]
_TEMPERATURES = (0.02, 50)


def fit_temperature(probabilities: Floats, labels: Labels) -> Calibration:
    """The T of least NLL. It is 1 if no other is better."""
    logits = np.log(probabilities.clip(np.finfo(np.float64).tiny))

    def nll(inverse: float) -> float:
        return float(-log_softmax(logits * inverse, axis=1)[np.arange(len(labels)), labels].mean())

    found = float(minimize_scalar(nll, bounds=_TEMPERATURES, method="bounded").x)  # convex in 1/T
    classes = probabilities.shape[1]
    inverse = found if nll(found) < nll(1) else 1.0
    return Calibration(method="temperature", scales=(inverse,) * classes, biases=(0.0,) * classes)


def fit_logistic(probabilities: Floats, labels: Labels) -> Calibration:
    """netcal's vector scaling; for two classes, Platt scaling."""
    from netcal.scaling import LogisticCalibration

    fitted = LogisticCalibration().fit(probabilities, labels)
    scales, biases = (np.ravel(each).tolist() for each in (fitted.weights, fitted.intercept))
    if probabilities.shape[1] == 2:
        scales, biases = scales * 2, [0.0, *biases]
    return Calibration(method="logistic", scales=scales, biases=biases)


def fit_per_class(probabilities: Floats, labels: Labels, *, isotonic: bool) -> Calibration:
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


FITTERS: dict[str, Callable[[Floats, Labels], Calibration]] = {
    "temperature": fit_temperature,
    "logistic": fit_logistic,
    "isotonic": partial(fit_per_class, isotonic=True),
    "histogram": partial(fit_per_class, isotonic=False),
}


def check_fittable(method: str, data: Dataset) -> None:
    present = set(data.labels[data.rows("val")])
    absent = [name for index, name in enumerate(data.classes) if index not in present]
    if absent and method != "temperature":
        raise InputError(
            f"No validation image has the class {listing(absent)}, so {method} calibration cannot be fitted. "
            "Use temperature."
        )


def calibrated(
    checkpoint: Checkpoint, method: str, data: Dataset, predictions: Mapping[str, Floats]
) -> Checkpoint:
    """A calibrated copy. `predictions` are its own for the validation split, by `Slot.condition`."""
    rows = data.rows("val")
    probabilities = np.concatenate(list(predictions.values()))
    labels = np.tile(data.labels[rows], len(predictions))
    calibration = FITTERS[method](probabilities, labels).model_copy(update={"fitted_on": tuple(predictions)})
    before, after = score(probabilities, labels), score(calibration(torch.tensor(probabilities)), labels)
    if method == "temperature":
        note(f"Temperature: {1 / calibration.scales[0]:.3f}.")
    note(
        f"On the {len(labels):,} validation predictions that it was fitted to: "
        + ", ".join(f"{name.upper()} {before[name]:.3f} → {after[name]:.3f}" for name in ("nll", "ece"))
    )
    header = checkpoint.header.model_copy(update={"calibration": calibration})
    seen = np.concatenate([checkpoint.trained_on, data.content[rows]])
    return replace(checkpoint, header=header, trained_on=seen)
