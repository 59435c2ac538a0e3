"""A fitted calibration: plain numbers in the checkpoint, applied to a classifier's probabilities."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from robustbench_med.storage import Record

CalibrationMethod = Literal["temperature", "logistic", "isotonic", "histogram"]
Numbers = tuple[float, ...]
_TINY = 1e-12


class Calibration(Record):
    """Temperature and logistic are affine in the log-probabilities; the others map each class's own."""

    method: CalibrationMethod
    scales: Numbers = ()  # per class
    biases: Numbers = ()
    knots: tuple[Numbers, ...] = ()  # per class: isotonic's corners, or the histogram's inner bin edges
    values: tuple[Numbers, ...] = ()
    fitted_on: tuple[str, ...] = ()  # the validation conditions

    def __call__(self, probabilities: Tensor) -> Tensor:
        if self.scales:
            scales, biases = (probabilities.new_tensor(each) for each in (self.scales, self.biases))
            logits = probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
            return (logits * scales + biases).softmax(1)
        columns = [
            np.interp(column, knots, values)
            if self.method == "isotonic"
            else np.take(values, np.searchsorted(knots, column))
            for column, knots, values in zip(
                probabilities.cpu().numpy().T, self.knots, self.values, strict=True
            )
        ]
        mapped = probabilities.new_tensor(np.stack(columns, axis=1)).clamp(min=_TINY)
        return torch.where(probabilities.isnan(), probabilities, mapped / mapped.sum(1, keepdim=True))
