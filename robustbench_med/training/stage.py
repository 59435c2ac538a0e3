"""What the loop asks of a method: a network, and the stages that train it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from robustbench_med.compute.devices import to_device
from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.pixel_outputs import kept_of
from robustbench_med.formats.architecture import Architecture
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.training.batch_loader import BatchLoader, Rows
from robustbench_med.training.losses import CrossEntropy
from robustbench_med.training.recipe import Recipe


class Stage(nn.Module):
    """One phase of a training, with its own epochs and learning rate.

    `forward(inputs, labels)` gives the loss of a batch. Every module that is an attribute is trained.
    """

    name = "model"
    earlier: tuple[nn.Module, ...] = ()  # of the stages before it: not trained, but kept for a resumption

    def __init__(self, classifier: NetworkClassifier, recipe: Recipe) -> None:
        super().__init__()
        self.classifier = classifier
        self.epochs, self.learning_rate, self.select = recipe.epochs, recipe.learning_rate, recipe.select
        self.balanced = recipe.balanced_sampling

    def begin(self, loader: BatchLoader) -> None:
        """Called before the first step of a start or a resumption."""

    def advance(self, progress: float) -> None:
        """Called before each step, with the share of the stage's steps that are done."""
        for part in self.modules():
            if isinstance(part, CrossEntropy):
                part.progress = progress

    def batch(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> tuple[Any, Tensor]:
        """The arguments of `forward` for the training images at `rows`. Every draw must come from `rng`."""
        return self.inputs(loader, rows, rng), to_device(loader.data.labels[rows], loader.device)

    def inputs(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> Any:
        """The first of those arguments: by default the augmented images, as the network takes them."""
        return self.classifier.inputs(loader.augmented(rows, rng))

    def validate(self, loader: BatchLoader) -> Tensor:
        """The outputs for the validation split, as a run would keep them."""
        kept = []
        for rows, batch in zip(loader.in_batches(loader.data.rows("val")), loader.validation(), strict=True):
            probabilities = self.classifier.infer(batch).probabilities
            kept.append(kept_of(probabilities, self.classifier, loader.data, rows))
        return torch.cat(kept)


class Method(ABC):
    """A way to train. Only the classifier's network is saved; it has its best weights after each stage."""

    recipe_type: ClassVar[type[Recipe]] = Recipe
    architecture: Architecture
    classifier: NetworkClassifier
    stages: list[Stage]

    @abstractmethod
    def __init__(self, recipe: Any, data: Dataset) -> None:
        """Build the architecture, the classifier and the stages. The seed has been set."""

    def finish(self, checkpoint: Checkpoint, loader: BatchLoader) -> Checkpoint:
        """Add to the checkpoint what only the method knows."""
        return checkpoint
