"""How each task checks a network's output, makes probabilities of it, and reduces it to what a run keeps.

This module loads torch, so the tasks import it only when a model runs.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device, widest_float
from robustbench_med.core.arrays import Floats
from robustbench_med.core.classes import class_indices, same_classes
from robustbench_med.core.errors import InputError, listing
from robustbench_med.metrics.mask_sums import BACKGROUND, IGNORED, PixelMaps, sums_of_maps

# From a network's probabilities to those that its model states: calibrated, in the data's order of classes.
Stating = Callable[[Floats], Floats]
# The same for a segmenter's N×C×H×W probabilities, which stay on their device.
StatingPixels = Callable[[Tensor], Tensor]
# From stated C×N×H×W probabilities to the predicted N×H×W masks.
Deciding = Callable[[Tensor], Tensor]


class OutputRules(ABC):
    """The rules for a network that gives N×C values: one for each image and class."""

    most_pooled_batches: ClassVar[int] = sys.maxsize  # whose whole outputs may wait on the device
    can_leave_out_outputs: ClassVar[bool] = False  # each output means the same without the others
    naming_advice: ClassVar[str] = "Name a class for each output: --classes A,B,C"
    nesting: tuple[str, ...] = ()  # see `OverlappingOutputs`

    @abstractmethod
    def activate(self, logits: Tensor) -> Tensor:
        """Turn logits into probabilities of the same shape."""

    def float_type(self, device: torch.device) -> torch.dtype:
        """The type that probabilities are computed in."""
        return widest_float(device)

    def extras(self, logits: Tensor) -> dict[str, Tensor]:
        """The further values, one for each image, that a run keeps beside the probabilities."""
        return {"variance_of_logits": logits.var(1, correction=0)}

    def for_outputs(self, names: Sequence[str], nesting: Sequence[str], model: str) -> "OutputRules":
        """The rules for a foreign model with these names of outputs, if any, and this --nesting, if any."""
        if nesting:
            raise InputError(
                f"The outputs of {model} are no overlapping channels of a segmenter, which have names and no "
                f"{BACKGROUND}. Leave out --nesting."
            )
        return self

    def classes_of(self, names: Sequence[str]) -> list[str]:
        """The classes that outputs of these names stand for."""
        return list(names)

    def suits(self, outputs: Tensor) -> bool:
        """Whether a tensor has the shape of this task's output, or one that `in_shape` can mend."""
        return outputs.ndim != 4 or min(outputs.shape[2:]) == 1 or outputs.shape[1:3] == (1, 1)

    def in_shape(self, outputs: Tensor, input_sides: Sequence[int], model: str) -> Tensor:
        """A foreign model's output for inputs of this height and width, in this task's shape."""
        if not self.suits(outputs):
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

    def check_are_logits(self, outputs: Tensor, model: str) -> None:  # noqa: B027 - most have no such kind
        """Refuse to take outputs for logits if they look like probabilities of another kind."""

    def logits_by_class(self, logits: Tensor) -> Tensor:
        """A foreign model's logits, with one for each class."""
        return logits

    @abstractmethod
    def probabilities_by_class(self, probabilities: Tensor) -> Tensor:
        """A foreign model's probabilities, with one for each class, and with their rounding mended."""

    def reduce_batch(
        self, probabilities: Tensor, state: StatingPixels, decide: Deciding, masks: NDArray[Any] | None
    ) -> Tensor:
        """What is kept of one batch. Here that is all of it, on its device, so the host need not wait."""
        return probabilities

    def finish_cell(self, reduced: Floats, state: Stating) -> Floats:
        """What a run stores, from the results of `reduce_batch` for all the batches."""
        return state(reduced)


class SigmoidOutputs(OutputRules):
    """Each finding has a probability of its own."""

    can_leave_out_outputs = True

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

    def check_are_logits(self, outputs: Tensor, model: str) -> None:
        if ((outputs > 0) & (outputs <= 1)).all():
            raise InputError(
                f"The outputs of {model} look like a sigmoid per class, which a softmax would flatten. "
                "Make it return its logits, or give --task multi-label. If they are logits: --outputs logits"
            )

    def logits_by_class(self, logits: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    def probabilities_by_class(self, probabilities: Tensor) -> Tensor:
        if probabilities.shape[1] == 1:
            probabilities = torch.cat([(1 - probabilities).clamp(min=0), probabilities], 1)
        return probabilities / probabilities.sum(1, keepdim=True)


class PixelOutputs(SoftmaxOutputs):
    """The network gives N×C×H×W values. They are too many to keep, so each batch is summed at once."""

    most_pooled_batches = 1
    naming_advice = (
        "Name a class for each channel. If the channels overlap, with a sigmoid each, none is the "
        f"{BACKGROUND}: --classes A,B"
    )

    def float_type(self, device: torch.device) -> torch.dtype:
        return torch.float32

    def extras(self, logits: Tensor) -> dict[str, Tensor]:
        return {}

    def for_outputs(self, names: Sequence[str], nesting: Sequence[str], model: str) -> OutputRules:
        if not names or BACKGROUND in map(str.casefold, names):
            return super().for_outputs(names, nesting, model)
        if nesting and not same_classes(nesting, names):
            raise InputError(f"--nesting must list each class of {model} once: {listing(names)}.")
        return OverlappingOutputs(names, nesting or names)

    def suits(self, outputs: Tensor) -> bool:
        return outputs.ndim == 4 and outputs.shape[2:] != (1, 1)

    def in_shape(self, outputs: Tensor, input_sides: Sequence[int], model: str) -> Tensor:
        """The channels are last, as Keras has them, if only the two axes before them are a scaled input."""
        if outputs.ndim != 4:
            raise InputError(
                f"{model} gives {tuple(outputs.shape)}, but a segmenter gives N×C×H×W. Check --task."
            )
        (height, width), (first, second, third) = input_sides, outputs.shape[1:]
        has_channels_last = first * width == second * height and second * width != third * height
        return outputs.movedim(3, 1) if has_channels_last else outputs

    def check_are_logits(self, outputs: Tensor, model: str) -> None:
        if ((outputs >= 0) & (outputs <= 1)).all():
            raise InputError(
                f"The channels of {model} look like a sigmoid each, and so may overlap. Then name only the "
                f"foreground's, and leave the name of a {BACKGROUND} channel blank: --classes ,A,B. "
                "If they are logits: --outputs logits"
            )

    def reduce_batch(
        self, probabilities: Tensor, state: StatingPixels, decide: Deciding, masks: NDArray[Any] | None
    ) -> Tensor:
        """Each image's `pixel_sums` against its H×W mask.

        All that grows with the number of classes is done on the device. The host, which must trace edges and
        lesions, gets three maps of each image.
        """
        assert masks is not None
        stated = state(probabilities).detach()
        labels = to_device(np.array(masks), stated.device)[:, None]  # N×1×H×W
        is_ignored = labels == IGNORED
        labels = labels.masked_fill(is_ignored, 0).long()
        predicted = decide(stated.movedim(1, 0))
        confidence, of_label = stated.gather(1, predicted[:, None]), stated.gather(1, labels)
        errors = stated.scatter(1, labels, of_label - 1).masked_fill_(is_ignored, 0)
        brier = errors.square_().sum(3).sum(2, dtype=widest_float(stated.device))
        on_device = predicted.byte(), confidence[:, 0], of_label[:, 0], brier
        by_image = zip(*(values.cpu().numpy() for values in on_device), strict=True)
        sums = [
            sums_of_maps(PixelMaps(*maps), mask, background=0)
            for maps, mask in zip(by_image, masks, strict=True)
        ]
        return torch.from_numpy(np.stack(sums))

    def finish_cell(self, reduced: Floats, state: Stating) -> Floats:
        return reduced


class OverlappingOutputs(PixelOutputs):
    """Each channel has a sigmoid of its own, and none is the background: an optic disc, and the cup in it.

    A mask has one class for each pixel, so an inner class covers an outer one. The probability of a class is
    its own sigmoid, times one minus the sigmoid of each class inside it. The background has the rest.

    Args:
        names: the classes of the channels, in their order.
        nesting: the same classes, from the outermost to the innermost.

    Example:
        >>> rules = OverlappingOutputs(["disc", "cup"], nesting=["disc", "cup"])
        >>> rules.classes_of(["disc", "cup"]), rules.probabilities_by_class(torch.tensor([[0.9, 0.2]]))
        (['background', 'disc', 'cup'], tensor([[0.0800, 0.7200, 0.2000]]))
    """

    can_leave_out_outputs = True
    naming_advice = (
        f"Name a class for each channel, and call one {BACKGROUND} unless they overlap: --classes A,B"
    )

    def __init__(self, names: Sequence[str], nesting: Sequence[str]) -> None:
        self._outermost_first = class_indices(nesting, names)
        self.nesting = tuple(names[index] for index in self._outermost_first)

    def classes_of(self, names: Sequence[str]) -> list[str]:
        return [BACKGROUND, *names]

    def classes_for(self, outputs: int) -> int:
        return outputs + 1

    def are_probabilities(self, outputs: Tensor, tolerance: float) -> Tensor:
        return OutputRules.are_probabilities(self, outputs, tolerance)

    def logits_by_class(self, logits: Tensor) -> Tensor:
        return self._log_probabilities(functional.logsigmoid(logits), functional.logsigmoid(-logits))

    def probabilities_by_class(self, probabilities: Tensor) -> Tensor:
        sigmoids = probabilities.clamp(max=1)
        return self._log_probabilities(sigmoids.log(), (-sigmoids).log1p()).exp()

    def _log_probabilities(self, log_on: Tensor, log_off: Tensor) -> Tensor:
        """Those of the background and the C classes, from those of each channel being on and being off."""
        by_channel, inner_are_off = {}, torch.zeros_like(log_on[:, 0])
        for channel in reversed(self._outermost_first):
            by_channel[channel] = log_on[:, channel] + inner_are_off
            inner_are_off = inner_are_off + log_off[:, channel]
        return torch.stack([inner_are_off, *(by_channel[channel] for channel in sorted(by_channel))], 1)
