"""How each task checks a network's output, makes probabilities of it, and reduces it to what a run keeps.

This module loads torch, so the tasks import it only when a model runs.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.devices import widest_float
from robustbench_med.core.arrays import Floats
from robustbench_med.core.errors import InputError
from robustbench_med.metrics.mask_sums import pixel_sums

# From a network's probabilities to those that its model states: calibrated, in the data's order of classes.
Stating = Callable[[Floats], Floats]


class OutputRules(ABC):
    """The rules for a network that gives N×C values: one for each image and class."""

    most_pooled_batches: ClassVar[int] = sys.maxsize  # whose whole outputs may wait on the device

    @abstractmethod
    def activate(self, logits: Tensor) -> Tensor:
        """Turn logits into probabilities of the same shape."""

    def float_type(self, device: torch.device) -> torch.dtype:
        """The type that probabilities are computed in."""
        return widest_float(device)

    def extras(self, logits: Tensor) -> dict[str, Tensor]:
        """The further values, one for each image, that a run keeps beside the probabilities."""
        return {"variance_of_logits": logits.var(1, correction=0)}

    def in_shape(self, outputs: Tensor, model: str) -> Tensor:
        """The output of the foreign model `model` in this task's shape. That of another task is refused."""
        if outputs.ndim == 4 and min(outputs.shape[2:]) > 1:
            raise InputError(
                f"{model} gives {tuple(outputs.shape)}, a map for each image. Pass: --task segmentation"
            )
        return outputs.reshape(len(outputs), -1)

    def classes_for(self, outputs: int) -> int:
        """The number of classes that so many outputs stand for."""
        return outputs

    def are_probabilities(self, outputs: Tensor, tolerance: float) -> Tensor:
        """For each image or pixel, whether its outputs could be probabilities, up to this rounding."""
        return ((outputs >= 0) & (outputs <= 1 + tolerance)).all(1)

    def check_are_logits(self, outputs: Tensor, model: str) -> None:
        """Refuse to take outputs for logits if they look like the values of a sigmoid."""
        if ((outputs > 0) & (outputs <= 1)).all():
            raise InputError(
                f"The outputs of {model} look like a sigmoid per class, which a softmax would flatten. "
                "Make it return its logits, or give --task multi-label. If they are logits: --outputs logits"
            )

    def logits_by_class(self, logits: Tensor) -> Tensor:
        """A foreign model's logits, with one for each class."""
        return logits

    @abstractmethod
    def probabilities_by_class(self, probabilities: Tensor) -> Tensor:
        """A foreign model's probabilities, with one for each class, and with their rounding mended."""

    def reduce_batch(self, probabilities: Tensor, state: Stating, masks: NDArray[Any] | None) -> Tensor:
        """What is kept of one batch. Here that is all of it, on its device, so the host need not wait."""
        return probabilities

    def finish_cell(self, reduced: Floats, state: Stating) -> Floats:
        """What a run stores, from the results of `reduce_batch` for all the batches."""
        return state(reduced)


class SigmoidOutputs(OutputRules):
    """Each finding has a probability of its own."""

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def probabilities_by_class(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp(max=1)


class SoftmaxOutputs(OutputRules):
    """The classes exclude each other. A single output is that of the second of two classes.

    Example:
        >>> SoftmaxOutputs().probabilities_by_class(torch.tensor([[0.25]]))
        tensor([[0.7500, 0.2500]])
    """

    def activate(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def classes_for(self, outputs: int) -> int:
        return max(2, outputs)

    def are_probabilities(self, outputs: Tensor, tolerance: float) -> Tensor:
        in_range = super().are_probabilities(outputs, tolerance)
        if outputs.shape[1] == 1:
            return in_range
        return in_range & ((outputs.sum(1) - 1).abs() < max(0.01, tolerance))

    def logits_by_class(self, logits: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    def probabilities_by_class(self, probabilities: Tensor) -> Tensor:
        if probabilities.shape[1] == 1:
            probabilities = torch.cat([(1 - probabilities).clamp(min=0), probabilities], 1)
        return probabilities / probabilities.sum(1, keepdim=True)


class PixelOutputs(SoftmaxOutputs):
    """The network gives N×C×H×W values. They are too many to keep, so each batch is summed at once."""

    most_pooled_batches = 1

    def float_type(self, device: torch.device) -> torch.dtype:
        return torch.float32

    def extras(self, logits: Tensor) -> dict[str, Tensor]:
        return {}

    def in_shape(self, outputs: Tensor, model: str) -> Tensor:
        if outputs.ndim != 4:
            raise InputError(
                f"{model} gives {tuple(outputs.shape)}, but a segmenter gives N×C×H×W. Check --task."
            )
        return outputs

    def check_are_logits(self, outputs: Tensor, model: str) -> None:
        if ((outputs >= 0) & (outputs <= 1)).all():
            raise InputError(
                f"The channels of {model} look like a sigmoid each, but classes must exclude each other. "
                "If they are logits: --outputs logits"
            )

    def reduce_batch(self, probabilities: Tensor, state: Stating, masks: NDArray[Any] | None) -> Tensor:
        """Each image's `pixel_sums` against its H×W mask."""
        assert masks is not None
        stated = state(probabilities.cpu().numpy())
        sums = [pixel_sums(image, mask, background=0) for image, mask in zip(stated, masks, strict=True)]
        return torch.from_numpy(np.stack(sums))

    def finish_cell(self, reduced: Floats, state: Stating) -> Floats:
        return reduced
