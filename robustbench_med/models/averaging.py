"""Models that average several passes of another: over an image's flips, or over dropout's masks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robustbench_med.compute.devices import inference
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.arrays import Floats
from robustbench_med.core.errors import InputError
from robustbench_med.models.classifier import IMPROPER, Batch, Model, Output

_FLIPS = ((3,), (2,), (2, 3))  # the dimensions: left to right, top to bottom, and both
_CHANNEL_DROPOUTS = (functional.dropout1d, functional.dropout2d, functional.dropout3d)


class _Averaging(Model):
    def __init__(self, inner: Model) -> None:
        self.inner, self.classes = inner, inner.classes

    def calibrated(self, probabilities: Floats) -> Floats:
        return self.inner.calibrated(probabilities)

    def calibrated_pixels(self, probabilities: Tensor) -> Tensor:
        return self.inner.calibrated_pixels(probabilities)


def _mean(outputs: Sequence[Output]) -> Output:
    """The mean of outputs for the same images. A row that is `IMPROPER` in any of them stays so."""
    probabilities = torch.stack([output.probabilities for output in outputs])
    extras = {
        name: torch.stack([output.extras[name] for output in outputs]).mean(0) for name in outputs[0].extras
    }
    return Output(probabilities.mean(0).masked_fill(probabilities.amin(0) < 0, IMPROPER), extras)


class Flips(_Averaging):
    """Test-time augmentation: the mean of the probabilities of an image and of its three flips."""

    passes = 1 + len(_FLIPS)

    def infer(self, batch: Batch) -> Output:
        outputs = [self.inner.infer(batch)]
        for axes in _FLIPS:
            flipped = self.inner.infer(Batch(batch.images.flip(axes), batch.ids, (*batch.key, axes)))
            axes_of_output = [axis for axis in axes if axis < flipped.probabilities.ndim]
            outputs.append(
                Output(flipped.probabilities.flip(axes_of_output), flipped.extras)
            )  # pixels go back
        return _mean(outputs)


class MonteCarloDropout(_Averaging):
    """The mean of passes with dropout on (Gal and Ghahramani, 2016), by each image's own random numbers."""

    def __init__(self, inner: Model, passes: int) -> None:
        super().__init__(inner)
        self.passes = passes

    def infer(self, batch: Batch) -> Output:
        return self._sample(batch, self.passes)[0]

    def _sample(self, batch: Batch, passes: int) -> tuple[Output, int]:
        """The mean output, and the number of masks that were drawn for it."""
        randomness = replace(batch, key=(*batch.key, "dropout")).randomness(batch.images.device)
        with _DropoutOn(randomness, len(batch.images)) as mode:
            outputs = [self.inner.infer(batch) for _ in range(passes)]
        return _mean(outputs), mode.masks

    def check(self, name: str, shape: Sequence[int], device: torch.device) -> None:
        """Refuse a model without dropout, or one whose masks cannot be made to follow their images."""
        noise = torch.randint(256, (3, 3, *shape), generator=torch.Generator().manual_seed(0))
        images = noise.byte().to(device)
        with inference(device, "fp32"):
            together, masks = self._sample(Batch(images, ["a", "b", "c"]), 1)
            alone, _ = self._sample(Batch(images[2:], ["c"]), 1)
        if not masks:
            raise InputError(
                f"{name} has no dropout to switch on. Train it with --set dropout=0.3. Weights and graphs do "
                "not show a dropout rate, so build a model from elsewhere with it: --model FILE.py:NAME"
            )
        if not torch.allclose(together.probabilities[2:], alone.probabilities, atol=1e-3):
            raise InputError(
                f"The dropout of {name} acts on tensors that do not have the images first, so its result "
                "would depend on the batch. Leave out --mc-dropout."
            )


class _DropoutOn(TorchFunctionMode):
    """Answers every call of dropout, a layer's or a bare one, while the network stays in eval mode."""

    def __init__(self, randomness: PerImageRandom, images: int) -> None:
        super().__init__()
        self.randomness, self.images, self.masks = randomness, images, 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if (func is functional.dropout or func in _CHANNEL_DROPOUTS) and 0 < kwargs["p"] < 1:
            return self._dropped(args[0], kwargs["p"], whole_channels=func in _CHANNEL_DROPOUTS)
        return func(*args, **kwargs)

    def _dropped(self, values: Tensor, rate: float, *, whole_channels: bool) -> Tensor:
        shape = values.shape
        if whole_channels:  # one draw for all the positions of a channel
            shape = torch.Size([*shape[:2], *[1] * (values.ndim - 2)])
        if shape.numel() % self.images:
            raise InputError(
                "The model drops out values that belong to no one image. Leave out --mc-dropout."
            )
        self.masks += 1
        kept = self.randomness.uniform(shape.numel() // self.images).reshape(shape) >= rate
        return values * kept / (1 - rate)
