"""A fitted calibration: plain numbers that map probabilities to better ones."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import special

from robustbench_med.core.arrays import Floats
from robustbench_med.core.conditions import StoredCondition
from robustbench_med.core.storage import Record
from robustbench_med.metrics.sample import normalised, softmax

CalibrationMethod = Literal["temperature", "logistic", "isotonic", "histogram"]
Numbers = tuple[float, ...]
_TINY = 1e-12
_LOGISTIC_FLOOR = float(np.finfo(np.float64).eps)  # where netcal clips what it fits


class Calibration(Record):
    """Temperature and logistic are affine in the log-probabilities; the others map each class's own.

    The numbers are per class. In a checkpoint, they are in the order of the model's classes.
    """

    method: CalibrationMethod
    scales: Numbers = ()
    biases: Numbers = ()
    knots: tuple[Numbers, ...] = ()  # isotonic's corners, or the histogram's inner bin edges
    values: tuple[Numbers, ...] = ()
    fitted_on: tuple[StoredCondition, ...] = ()  # the validation conditions
    of_findings: bool = False  # a temperature on each finding's own log-odds
    floors: Numbers = ()  # see `floors_of_zeros`; for findings, those of being absent and of being present

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by; None for the other methods."""
        return 1 / self.scales[0] if self.method == "temperature" and self.scales else None

    @property
    def corruptions(self) -> list[str]:
        """The corruptions that it was fitted under."""
        return sorted({each.corruption for each in self.fitted_on if not each.is_clean})

    def __call__(self, probabilities: Floats) -> Floats:
        """Calibrate N×C probabilities whose columns are in this calibration's order.

        A temperature also takes N×C×H×W, or those of findings.
        """
        if self.of_findings:
            absent, present = self.floors or (0, 0)
            return np.asarray(
                special.expit(special.logit(probabilities.clip(present, 1 - absent)) * self.scales[0])
            )
        if probabilities.ndim > 2:
            return np.asarray(special.softmax(self.logs_of(probabilities) * self.scales[0], axis=1))
        if self.scales:
            return softmax(self.logs_of(probabilities) * self.scales + self.biases)
        columns = [
            np.interp(column, knots, values)
            if self.method == "isotonic"
            else np.take(values, np.searchsorted(knots, column))
            for column, knots, values in zip(probabilities.T, self.knots, self.values, strict=True)
        ]
        mapped = normalised(np.stack(columns, axis=1).clip(_TINY))
        return np.where(np.isnan(probabilities), probabilities, mapped)

    def logs_of(self, probabilities: Floats) -> Floats:
        """The log-probabilities that a temperature or a logistic calibration is fitted on and applied to."""
        least = _LOGISTIC_FLOOR if self.method == "logistic" else np.finfo(probabilities.dtype).tiny
        floors = np.maximum(self.floors or 0, least).astype(probabilities.dtype)
        return np.asarray(
            np.log(np.maximum(probabilities, floors.reshape(-1, *[1] * (probabilities.ndim - 2))))
        )

    def reordered(self, order: Sequence[int]) -> "Calibration":
        """The same calibration for classes in another order, which lists their present indices."""
        per_class = {"scales": self.scales, "biases": self.biases, "knots": self.knots, "values": self.values}
        per_class |= {} if self.of_findings else {"floors": self.floors}
        moved = {name: tuple(old[index] for index in order) for name, old in per_class.items() if old}
        return self.model_copy(update=moved)
