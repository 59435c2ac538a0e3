"""Tries a foreign network on made-up inputs, to learn what neither its file nor its user has said."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from robustbench_med.compute.devices import inference, with_halving
from robustbench_med.models.classifier import memory_format
from robustbench_med.models.foreign.steadiness import random_state

_IMAGES = 4
_EXTREME = 50  # times the usual inputs: that drives a logit out of 0 to 1, but no sigmoid


class Trial:
    """What a network gives for a few fixed inputs, and what follows from that.

    Args:
        run: from N×C×H×W inputs to the network's outputs.
        input_shape: C, H and W.
        device: where the network is.

    Attributes:
        outputs: for the usual inputs, in the network's own shape and type.
        values: the finite outputs for usual and extreme inputs, with a row for each image or pixel.
        tolerance: the rounding that the outputs' type allows.
        depends_on_batch: an input's output changes with the inputs beside it.
        varies_with_batch: the same, but even by a little more than rounding, as a quantised model's does.
        is_random: the network draws random numbers, and its outputs vary with them.
    """

    def __init__(
        self, run: Callable[[Tensor], Tensor], input_shape: Sequence[int], device: torch.device
    ) -> None:
        self._run, self._batch_size = run, _IMAGES
        noise = torch.randn(_IMAGES, *input_shape, generator=torch.Generator().manual_seed(0)) / 2
        brightness = torch.linspace(-1.5, 1.5, _IMAGES).view(-1, 1, 1, 1)
        self._inputs = (noise + brightness).to(device)

        state_before = random_state(device)
        self.outputs = self.outputs_for(self._inputs)
        of_extremes = self.outputs_for(self._inputs * _EXTREME)
        of_first_two = self.outputs_for(self._inputs[:2])

        self.tolerance = max(1e-4, 2 * torch.finfo(self.outputs.dtype).eps)
        self.depends_on_batch = not torch.allclose(
            self.outputs[:2], of_first_two, rtol=0.02, atol=0.02, equal_nan=True
        )
        self.varies_with_batch = not torch.allclose(
            self.outputs[:2], of_first_two, self.tolerance, self.tolerance, equal_nan=True
        )
        self.is_random = random_state(device) != state_before and not self.repeats()
        rows = torch.cat([self.outputs, of_extremes]).cpu().double().movedim(1, -1).flatten(0, -2)
        self.values = rows[rows.isfinite().all(1)]

    def repeats(self) -> bool:
        """Whether the network still gives the outputs that it gave at first."""
        again = self.outputs_for(self._inputs)
        return torch.allclose(again, self.outputs, self.tolerance, self.tolerance, equal_nan=True)

    def fastest_layout(self) -> torch.memory_format:
        """The layout of our own networks' inputs, if this one gives the same for it, as `view` may not."""
        device = self._inputs.device
        layout = memory_format(device)
        with suppress(Exception), inference(device, "fp32"):
            outputs = self._run(self._inputs.contiguous(memory_format=layout))
            if torch.allclose(outputs, self.outputs, 1e-4, 1e-4):
                self._inputs = self._inputs.contiguous(memory_format=layout)  # `repeats` follows every cell
                return layout
        return torch.contiguous_format

    def outputs_for(self, inputs: Tensor) -> Tensor:
        """Run the network, on fewer inputs at a time if memory runs out."""

        def in_batches_of(size: int) -> Tensor:
            self._batch_size = size
            return torch.cat([self._run(batch) for batch in inputs.clone().split(size)])

        with inference(inputs.device, "fp32"):
            return with_halving(in_batches_of, self._batch_size)
