"""A fitted calibration: plain numbers that map probabilities to better ones."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import special

from robustbench_med.core.arrays import Floats
from robustbench_med.core.conditions import StoredCondition
from robustbench_med.core.storage import Record
from robustbench_med.metrics.probabilities import EPSILON, normalised, softmax

CalibrationMethod = Literal["temperature", "logistic", "isotonic", "histogram"]
Numbers = tuple[float, ...]
_LEAST_MAPPED = 1e-12  # so that a row can be normalised even if every class is mapped to 0


class Calibration(Record):
    """A map from a model's probabilities to calibrated ones. Call it to apply it.

    Temperature and logistic calibrations give softmax(scales × ln p + biases). Isotonic and histogram ones
    look each class's probability up in a table of its own, and then make each row sum to 1.

    The numbers are per class. In a checkpoint, they are in the order of the model's classes.

    Attributes:
        scales: one over the temperature, for every class alike; or the logistic fit's weights.
        biases: the logistic fit's; zeros for a temperature.
        knots: for each class, the corners of the isotonic line, or the histogram's inner bin edges.
        values: for each class, the calibrated probability at each corner, or in each bin.
        fitted_on: the conditions of the validation images.
        of_findings: it is a temperature on each finding's own log-odds, for multi-label data.
        floors: what a probability of exactly 0 stands for; see `floors_of_zeros`. For findings there are
            two: those of being absent and of being present.

    Example:
        >>> softer = Calibration(method="temperature", scales=(0.5, 0.5), biases=(0, 0))
        >>> softer.temperature, softer(np.array([[0.9, 0.1]])).round(2).tolist()
        (2.0, [[0.75, 0.25]])
    """

    method: CalibrationMethod
    scales: Numbers = ()
    biases: Numbers = ()
    knots: tuple[Numbers, ...] = ()
    values: tuple[Numbers, ...] = ()
    fitted_on: tuple[StoredCondition, ...] = ()
    of_findings: bool = False
    floors: Numbers = ()

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by; None for the other methods."""
        return 1 / self.scales[0] if self.method == "temperature" and self.scales else None

    @property
    def corruptions(self) -> list[str]:
        """The corruptions that it was fitted under."""
        return sorted({condition.corruption for condition in self.fitted_on if not condition.is_clean})

    def __call__(self, probabilities: Floats) -> Floats:
        """Calibrate probabilities whose classes are in this calibration's order.

        Args:
            probabilities: N×C. A temperature also takes a segmenter's N×C×H×W.
        """
        if self.of_findings:
            return self._scale_log_odds(probabilities)
        if probabilities.ndim > 2:
            return np.asarray(special.softmax(self.logs_of(probabilities) * self.scales[0], axis=1))
        if self.scales:
            return softmax(self.logs_of(probabilities) * self.scales + self.biases)
        return self._look_up(probabilities)

    def _scale_log_odds(self, probabilities: Floats) -> Floats:
        absent_floor, present_floor = self.floors or (0, 0)
        log_odds = special.logit(probabilities.clip(present_floor, 1 - absent_floor))
        return np.asarray(special.expit(log_odds * self.scales[0]))

    def _look_up(self, probabilities: Floats) -> Floats:
        columns = []
        for column, knots, values in zip(probabilities.T, self.knots, self.values, strict=True):
            if self.method == "isotonic":
                columns.append(np.interp(column, knots, values))
            else:
                columns.append(np.take(values, np.searchsorted(knots, column)))
        calibrated = normalised(np.stack(columns, axis=1).clip(_LEAST_MAPPED))
        return np.where(np.isnan(probabilities), probabilities, calibrated)  # a NaN must not become a number

    def logs_of(self, probabilities: Floats) -> Floats:
        """The floored log-probabilities that a temperature or logistic calibration is fitted and applied to.

        Args:
            probabilities: N×C, or N×C×H×W.
        """
        least = EPSILON if self.method == "logistic" else np.finfo(probabilities.dtype).tiny
        floors = np.maximum(self.floors or 0, least).astype(probabilities.dtype)
        along_classes = (-1,) + (1,) * (probabilities.ndim - 2)
        return np.asarray(np.log(np.maximum(probabilities, floors.reshape(along_classes))))

    def reordered(self, order: Sequence[int]) -> "Calibration":
        """The same calibration for classes in another order, which lists their present indices."""
        per_class = ["scales", "biases", "knots", "values"] + ([] if self.of_findings else ["floors"])
        moved = {}
        for field in per_class:
            numbers = getattr(self, field)
            moved[field] = tuple(numbers[index] for index in order) if numbers else ()
        return self.model_copy(update=moved)
