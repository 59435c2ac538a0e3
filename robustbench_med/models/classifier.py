"""The classifier that a sweep sees: uint8 images in, probabilities out."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.devices import widest_float
from robustbench_med.pixels import check_images, luminance
from robustbench_med.storage import Record


class Classifier(Protocol):
    @property
    def classes(self) -> list[str]:
        """The names of the columns that `predict` gives."""

    def predict(self, images: Tensor) -> Tensor:
        """uint8 N×C×H×W, with 1 or 3 channels → N×classes probabilities, on the images' device."""


class Preprocessing(Record):
    """A network's own view of an image. It takes as many channels as `mean` has values."""

    input_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, images: Tensor) -> Tensor:
        """uint8 images → their central squares at the input size, normalised."""
        height, width = images.shape[-2:]
        side = min(height, width)
        square = images.narrow(2, (height - side) // 2, side).narrow(3, (width - side) // 2, side)
        if len(self.mean) < images.shape[1]:
            square = luminance(square)
        pixels = square.float().div_(255)
        if side != self.input_size:
            pixels = functional.interpolate(pixels, self.input_size, mode="bilinear", antialias=True)
        # Python numbers, not tensors: sending those to a GPU would make the host wait on every batch.
        channels = pixels.expand(-1, len(self.mean), -1, -1).unbind(1)
        return torch.stack([(c - m) / s for c, m, s in zip(channels, self.mean, self.std, strict=True)], 1)


@dataclass
class NetworkClassifier:
    """A `Classifier` made of preprocessing and a network, in eval mode, that gives logits."""

    network: nn.Module
    preprocessing: Preprocessing
    classes: list[str]

    def to(self, device: torch.device) -> "NetworkClassifier":
        self.network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        return self

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """uint8 N×C×H×W, with 1 or 3 channels → N×classes probabilities, on the images' device."""
        check_images(images)
        device = next(self.network.parameters()).device
        inputs = self.preprocessing(images.to(device))
        logits: Tensor = self.network(inputs.contiguous(memory_format=memory_format(device)))
        return logits.to(images.device).to(widest_float(images.device)).softmax(dim=1)


def memory_format(device: torch.device) -> torch.memory_format:
    return torch.channels_last if device.type == "cuda" else torch.contiguous_format
