"""The classifier that a sweep sees: uint8 images in, probabilities out."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.pixels import check_images, content_ids, luminance
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.arrays import Floats
from robustbench_med.formats.architecture import Preprocessing
from robustbench_med.formats.calibration import Calibration
from robustbench_med.formats.header import Header, UsersCode
from robustbench_med.tasks import DEFAULT_TASK, Feature, Task
from robustbench_med.tasks.mask_rule import MaskRule

T = TypeVar("T")
IMPROPER = -1  # in place of outputs that should have been probabilities, and are not


class Classifier(Protocol):
    """What `load_model` returns."""

    @property
    def classes(self) -> list[str]:
        """The names of the columns that `predict` gives."""

    def predict(self, images: Tensor) -> Tensor:
        """uint8 N×C×H×W, with 1 or 3 channels → N×classes probabilities, on the images' device."""


def preprocess(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """A network's inputs: the images' central squares, resized and normalised.

    Args:
        images: uint8, N×C×H×W. Grey ones are repeated, and coloured ones made grey, as the network needs.
        preprocessing: the input size S, any crop, and each channel's mean and deviation.

    Returns:
        Floats, N×channels×S×S.

    Example:
        >>> white = torch.full((1, 3, 4, 6), 255, dtype=torch.uint8)
        >>> preprocess(white, Preprocessing(input_size=2, mean=(0.5,), std=(0.25,))).tolist()
        [[[[2.0, 2.0], [2.0, 2.0]]]]
    """
    size, mean, std = preprocessing.input_size, preprocessing.mean, preprocessing.std
    height, width = images.shape[-2:]
    side = min(height, width)
    square = images.narrow(2, (height - side) // 2, side).narrow(3, (width - side) // 2, side)
    if len(mean) < images.shape[1]:
        square = luminance(square)
    if preprocessing.resize:
        square = _resized_and_cropped(square, preprocessing.resize, preprocessing)
    pixels = square.float().div_(255)
    if square.shape[-1] != size:
        pixels = functional.interpolate(pixels, size, mode="bilinear", antialias=True)
    # Python numbers, not tensors: sending those to a GPU would make the host wait on every batch.
    channels = pixels.expand(-1, len(mean), -1, -1).unbind(1)
    return torch.stack([(channel - mean[index]) / std[index] for index, channel in enumerate(channels)], 1)


def _resized_and_cropped(squares: Tensor, side: int, preprocessing: Preprocessing) -> Tensor:
    """uint8 squares as timm and transformers prepare them: resized in 8 bits, and then cropped."""
    from torchvision.transforms import InterpolationMode  # here, because few models need it
    from torchvision.transforms.v2.functional import center_crop, resize

    resized = resize(squares, [side, side], InterpolationMode(preprocessing.interpolation), antialias=True)
    cropped: Tensor = center_crop(resized, [preprocessing.input_size] * 2)
    return cropped


def at_size_of(outputs: Tensor, images: Tensor) -> Tensor:
    """Outputs for each pixel, resized to their images. Those for whole images stay as they are."""
    if outputs.ndim == 2 or outputs.shape[-2:] == images.shape[-2:]:
        return outputs
    return functional.interpolate(outputs.float().contiguous(), images.shape[-2:], mode="bilinear")


@dataclass(frozen=True)
class Batch:
    """Images as all the models of a sweep get them."""

    images: Tensor
    ids: Sequence[str] | None = None  # without them, an image is known by its pixels
    key: Sequence[object] = ()  # the seed, corruption and severity
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: tuple[Hashable, ...], compute: Callable[[], T]) -> T:
        """Compute something for this batch, or take it from a model that has done so already.

        Args:
            key: all that determines the result. If a part of it is None, and so unknown, nothing is shared.
            compute: gives the result.
        """
        if None in key:
            return compute()
        if key not in self._shared:
            self._shared[key] = compute()
        result: T = self._shared[key]
        return result

    def randomness(self, device: torch.device) -> PerImageRandom:
        """Each image's random numbers for a model that samples. They are apart from the corruption's."""
        ids = content_ids(self.images) if self.ids is None else self.ids
        return PerImageRandom(["model", *self.key], ids, device)


class Output(NamedTuple):
    """What a model makes of N images."""

    probabilities: Tensor  # N×classes, or N×classes×H×W
    extras: dict[str, Tensor]  # a value per image, stored beside its probabilities

    @classmethod
    def of_logits(cls, logits: Tensor, task: Task) -> "Output":
        rules = task.output_rules()
        logits = logits.to(rules.float_type(logits.device))
        return cls(rules.activate(logits), rules.extras(logits))

    @classmethod
    def concatenated(cls, outputs: Sequence["Output"]) -> "Output":
        """The output for all the images of several batches."""
        extras = {name: torch.cat([output.extras[name] for output in outputs]) for name in outputs[0].extras}
        return cls(torch.cat([output.probabilities for output in outputs]), extras)


class Model(ABC):
    """The base of our classifiers. Whoever calls `infer` passes its probabilities through `calibrated`."""

    classes: list[str]
    calibration: Calibration | None = None
    mask_rule = MaskRule()  # of a segmenter

    @abstractmethod
    def infer(self, batch: Batch) -> Output:
        """The output before any calibration. It stays on the device, so the host need not wait for it."""

    def start(self, batch: Batch) -> Any:
        """All of `infer` that needs the pixels. What it gives is small."""
        return self.infer(batch)

    def finish(self, started: Sequence[Any], batch: Batch) -> Output:
        """The output for several batches that were started, which `batch` names without their pixels."""
        return Output.concatenated(started)

    def most_to_finish(self) -> int:
        """The number of images that `finish` can take at once in little memory."""
        return sys.maxsize

    def calibrated(self, probabilities: Floats) -> Floats:
        """The probabilities that the model states, from those of `infer`, in the order of its classes."""
        return self.calibration(probabilities) if self.calibration else probabilities

    def calibrated_pixels(self, probabilities: Tensor) -> Tensor:
        """As `calibrated`, on the device, for a segmenter's N×C×H×W probabilities and its temperature."""
        if not self.calibration:
            return probabilities
        floors = np.array(self.calibration.floors or [0], np.float32).clip(np.finfo(np.float32).tiny)
        logs = probabilities.maximum(to_device(floors, probabilities.device).view(-1, 1, 1)).log_()
        return logs.mul_(self.calibration.scales[0]).softmax(1)

    def predict(self, images: Tensor) -> Tensor:
        """uint8 N×C×H×W, with 1 or 3 channels → N×classes probabilities, on the images' device."""
        check_images(images)
        probabilities = self.infer(Batch(images)).probabilities
        if self.calibration:
            stated = self.calibrated(probabilities.cpu().double().numpy())
            probabilities = torch.from_numpy(stated).to(probabilities.dtype)
        return probabilities.to(images.device)


class OnNetwork(Model):
    """A model with one network, which Grad-CAM, dropout and adaptation can look into."""

    explained_score: ClassVar[str] = "the logit of the predicted class"  # what `scores` gives
    network: nn.Module
    is_random = False  # it draws numbers that robustmed does not seed, so no two passes are the same
    varies_with_batch = False  # by more than rounding, an image's output depends on the images beside it
    batch_sizes = range(1, sys.maxsize)  # of one pass. A graph fills a smaller batch, and splits a larger
    # What `infer` calls in place of `network`, once a sweep has decided on compiling. Nothing else calls it.
    compiled: Callable[[Tensor], Any] | None = None
    planned_passes = 0  # of single images, in all its sweeps so far

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """The height and width of the images that it takes without resizing them."""

    @property
    def backbone(self) -> nn.Module:
        """The part of the network whose feature maps Grad-CAM explains."""
        return self.network

    @abstractmethod
    def scores(self, images: Tensor) -> Tensor:
        """N×classes logits that can be differentiated, even where the weights are frozen."""

    def upright(self, maps: Tensor) -> Tensor:
        """…×H×W maps from inside the network, turned back if it gets its images flipped or transposed."""
        return maps

    def weights(self) -> list[Tensor] | None:
        """The network's parameters; None if they are not torch's."""
        return list(self.network.parameters())

    def obstacle_to_compiling(self) -> str | None:
        """Why this kind of model is never compiled, as a clause such as "it is random"; else None."""
        return None

    def check_unchanged(self) -> None:
        """Refuse to go on if predicting has changed the model. Our own networks never change."""

    def stop_sharing(self) -> None:
        """Take no work from other models, and leave them none, since its passes are no longer theirs."""


class Origin(NamedTuple):
    """The checkpoint that `load_model` read a classifier from, but for its weights."""

    path: str
    header: Header
    trained_on: NDArray[np.uint64]
    code: UsersCode | None = None  # see `Checkpoint`


@dataclass
class NetworkClassifier(OnNetwork):
    """Preprocessing, and a network in eval mode that gives logits."""

    network: nn.Module
    preprocessing: Preprocessing
    classes: list[str]
    task: Task = field(default=DEFAULT_TASK, kw_only=True)
    calibration: Calibration | None = field(default=None, kw_only=True)
    network_key: str | None = field(default=None, kw_only=True)  # equal where only the calibration differs
    encoder_key: str | None = field(default=None, kw_only=True)  # equal where an encoder's pass can be shared
    origin: Origin | None = field(default=None, kw_only=True, repr=False)
    any_layout: bool = field(default=True, kw_only=True)  # a user's network may `view` its feature maps

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.preprocessing.input_size,) * 2

    def scores(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(self.inputs(images).requires_grad_().clone())
        return logits

    def stop_sharing(self) -> None:
        self.network_key = self.encoder_key = None

    def to(self, device: torch.device) -> Self:
        """Move the network to a device, in the layout that is fastest there."""
        self.network.to(device, memory_format=self.layout(device))  # type: ignore[call-overload]
        return self

    def layout(self, device: torch.device) -> torch.memory_format:
        return memory_format(device) if self.any_layout else torch.contiguous_format

    def inputs(self, images: Tensor) -> Tensor:
        """uint8 images as the network takes them, on its device."""
        device = next(self.network.parameters()).device
        if images.shape[-1] != images.shape[-2]:
            self.task.require(Feature.OBLONG_IMAGES)
        return preprocess(images.to(device), self.preprocessing).contiguous(memory_format=self.layout(device))

    def shared_inputs(self, batch: Batch) -> Tensor:
        """A batch's `inputs`, made once for all the models that preprocess alike."""
        return batch.once(("inputs", self.preprocessing), lambda: self.inputs(batch.images))

    @torch.no_grad()
    def infer(self, batch: Batch) -> Output:
        network = self.network if self.compiled is None else self.compiled
        logits = batch.once(("logits", self.network_key), lambda: network(self.shared_inputs(batch)))
        return Output.of_logits(at_size_of(logits, batch.images), self.task)


def memory_format(device: torch.device) -> torch.memory_format:
    """Convolutions are faster on channels-last tensors, with cuDNN and with oneDNN on a CPU."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last
