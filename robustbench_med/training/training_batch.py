"""The batch that a training step gets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustbench_med.compute.devices import to_device
from robustbench_med.core.errors import InputError
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import NetworkClassifier, at_size_of
from robustbench_med.models.networks.last_layer import features_entering, last_layer
from robustbench_med.training.attributes import Attributes
from robustbench_med.training.batch_loader import BatchLoader, Rows
from robustbench_med.training.outputs import logits_in


def output_layer(network: nn.Module, data: Dataset) -> nn.Linear | nn.Conv2d:
    """The layer that turns a network's features into logits: a linear one, or a segmenter's convolution."""
    classes = len(data.classes)
    if data.masks is None:
        return last_layer(network, classes)[1]
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    found = [layer for layer in convolutions if layer.out_channels == classes]
    if len(found) != 1:
        raise InputError(
            f"To give its features, a segmenter needs exactly one convolution of {classes} channels, and "
            f"{type(network).__name__} has {len(found)}. Have your backbone return them while it trains."
        )
    return found[0]


class TrainingImages:
    """What the batches of one stage are made from."""

    def __init__(self, loader: BatchLoader, classifier: NetworkClassifier) -> None:
        self.loader, self.classifier, self.attributes = loader, classifier, Attributes(loader.data)
        self.rows = loader.data.rows("train")
        self.index_of_row: NDArray[np.int64] = np.full(len(loader.data.ids), -1)
        self.index_of_row[self.rows] = np.arange(len(self.rows))


@dataclass(frozen=True)
class TrainingBatch:
    """N training images with all that is known of them, as a recipe's `step` gets them.

    Tensors are on the network's device. The images are read and augmented when they are first used.

    Attributes:
        progress: the share of the stage's steps that are done, from 0 to 1, for schedules.
        rng: NumPy's generator for this step. Like the global generators, it follows from the seed.
    """

    _source: TrainingImages
    _rows: Rows
    rng: np.random.Generator
    progress: float
    _is_augmented: bool = True

    @property
    def images(self) -> Tensor:
        """Floats, N×3×S×S: augmented, resized and normalised, as the network takes them."""
        return self._images_and_targets[0]

    @property
    def targets(self) -> Tensor:
        """N class indices; N×C findings, with −1 where unknown; or N×H×W masks, with 255 where ignored."""
        return self._images_and_targets[1]

    @property
    def indices(self) -> Tensor:
        """N: each image's number among the training images, from 0, for a memory with a row per image."""
        return to_device(self._source.index_of_row[self._rows], self._source.loader.device)

    def attribute(self, name: str) -> list[str]:
        """Each image's text in a column of the data's table, in lower case; "" where it is unknown."""
        texts = self._source.attributes.column(name).texts
        return [texts[row] for row in self._rows]

    def categories(self, name: str) -> Tensor:
        """N: each image's index among `attribute_values[name]`, or −1 where that attribute is unknown."""
        categories = self._source.attributes.column(name).categories
        return to_device(categories[self._rows], self._source.loader.device)

    def views(self, count: int) -> "TrainingBatch":
        """A batch of `count`·N images: each of these, augmented anew `count` times.

        All the first views come first, so `chunk(count)` takes any of its tensors apart by view. Each view of
        a segmentation has its own mask, which has moved with it.
        """
        if count < 1:
            raise InputError(f"A step can ask for one view or more, and not for {count}.")
        return replace(self, _rows=np.tile(self._rows, count), _is_augmented=True)

    def unaugmented(self) -> "TrainingBatch":
        """The same images as an evaluation of clean images would give them to the network."""
        return replace(self, _is_augmented=False)

    def logits_and_features(
        self, network: nn.Module, images: Tensor | None = None, *, detach: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Run a network, and give its logits and the features that enter its last layer.

        Args:
            network: the step's network, or a copy of it.
            images: in place of this batch's, such as a blend of them.
            detach: keep the logits' gradient out of the features, so that the last layer is a mere probe.

        Returns:
            N×C logits and N×F features. For a segmenter, N×C×H×W logits at the masks' size, and N×F×h×w.
        """
        data = self._source.loader.data
        with features_entering(output_layer(network, data), detach=detach) as features:
            outputs = network(self.images if images is None else images)
        if not features:
            raise InputError("The backbone does not call its last layer, so its features cannot be found.")
        logits = logits_in(outputs, len(data.classes), for_masks=data.masks is not None)
        return logits if data.masks is None else at_size_of(logits, self.targets), features[0]

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def _images_and_targets(self) -> tuple[Tensor, Tensor]:
        loader, rows = self._source.loader, self._rows
        data, device = loader.data, loader.device
        with torch.autocast(device.type, enabled=False):  # the pixels must not depend on the precision
            if data.masks is None:
                targets = to_device(data.labels[rows], device)
                images = loader.augmented(rows, self.rng) if self._is_augmented else self._as_stored()
            elif self._is_augmented:
                images, targets = loader.augmented_with_masks(rows, self.rng)
            else:
                images, targets = self._as_stored(), to_device(data.masks[rows], device).long()
            return self._source.classifier.inputs(images), targets

    def _as_stored(self) -> Tensor:
        return to_device(self._source.loader.data.images(self._rows), self._source.loader.device)
