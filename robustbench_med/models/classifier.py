"""The classifier that a sweep sees: uint8 images in, probabilities out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.devices import widest_float
from robustbench_med.draws import Draws
from robustbench_med.models.calibration import Calibration
from robustbench_med.pixels import check_images, content_ids, luminance
from robustbench_med.storage import Record

T = TypeVar("T")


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


@dataclass(frozen=True)
class Batch:
    """Images as all the models of a sweep get them."""

    images: Tensor
    ids: Sequence[str] | None = None  # without them, an image is known by its pixels
    key: Sequence[object] = ()  # the seed, corruption and severity
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: tuple[Hashable, ...], compute: Callable[[], T]) -> T:
        """Work that one model leaves for another. `key` is all that determines it; a None in it, unknown."""
        if None in key:
            return compute()
        if key not in self._shared:
            self._shared[key] = compute()
        result: T = self._shared[key]
        return result

    def draws(self, device: torch.device) -> Draws:
        """For a model that samples. They are apart from the corruption's."""
        return Draws(["model", *self.key], content_ids(self.images) if self.ids is None else self.ids, device)


class Output(NamedTuple):
    probabilities: Tensor  # N×classes
    extras: dict[str, Tensor]  # a value per image, stored beside its probabilities

    @classmethod
    def of_logits(cls, logits: Tensor) -> "Output":
        wide = logits.to(widest_float(logits.device))
        return cls(wide.softmax(dim=1), {"variance_of_logits": wide.var(1, correction=0)})


class Model(ABC):
    """The base of our classifiers. A sweep calls `infer`."""

    classes: list[str]

    @abstractmethod
    def infer(self, batch: Batch) -> Output: ...

    def predict(self, images: Tensor) -> Tensor:
        """uint8 N×C×H×W, with 1 or 3 channels → N×classes probabilities, on the images' device."""
        check_images(images)
        return self.infer(Batch(images)).probabilities.to(images.device)


@dataclass
class NetworkClassifier(Model):
    """Preprocessing, and a network in eval mode that gives logits."""

    network: nn.Module
    preprocessing: Preprocessing
    classes: list[str]
    calibration: Calibration | None = field(default=None, kw_only=True)
    network_key: str | None = field(default=None, kw_only=True)  # equal where only the calibration differs

    @property
    def backbone(self) -> nn.Module:
        return self.network

    def to(self, device: torch.device) -> Self:
        self.network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        return self

    def inputs(self, images: Tensor) -> Tensor:
        device = next(self.network.parameters()).device
        return self.preprocessing(images.to(device)).contiguous(memory_format=memory_format(device))

    def shared_inputs(self, batch: Batch) -> Tensor:
        return batch.once(("inputs", self.preprocessing), lambda: self.inputs(batch.images))

    @torch.no_grad()
    def infer(self, batch: Batch) -> Output:
        output = self.uncalibrated(batch)
        return (
            output._replace(probabilities=self.calibration(output.probabilities))
            if self.calibration
            else output
        )

    def uncalibrated(self, batch: Batch) -> Output:
        key = ("logits", self.network_key)
        return Output.of_logits(batch.once(key, lambda: self.network(self.shared_inputs(batch))))


def memory_format(device: torch.device) -> torch.memory_format:
    """Convolutions are faster on channels-last tensors, with cuDNN and with oneDNN on a CPU."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last
