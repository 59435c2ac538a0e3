"""What the loop asks of a method: a network, and the stages that train it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from robustbench_med.data.dataset import Dataset
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.networks import Architecture
from robustbench_med.training.feed import Feed, Rows
from robustbench_med.training.recipe import Recipe


class Stage(nn.Module):
    """`forward(inputs, labels)` is the loss. All the parameters of the stage's own modules are trained."""

    name = "model"

    def __init__(self, classifier: NetworkClassifier, recipe: Recipe) -> None:
        super().__init__()
        self.classifier = classifier
        self.epochs, self.learning_rate, self.select = recipe.epochs, recipe.learning_rate, recipe.select

    def begin(self, feed: Feed) -> None:
        """Called before the first step of a start or a resumption."""

    def inputs(self, feed: Feed, rows: Rows, rng: np.random.Generator) -> Any:
        return self.classifier.inputs(feed.augmented(rows, rng))

    def validate(self, feed: Feed) -> Tensor:
        """Probabilities for the validation split."""
        return torch.cat([self.classifier.infer(batch).probabilities for batch in feed.validation()])


class Method(ABC):
    """Only `network` is saved. It has its best weights after each stage."""

    recipe_type: ClassVar[type[Recipe]] = Recipe
    architecture: Architecture
    network: nn.Module
    stages: list[Stage]

    @abstractmethod
    def __init__(self, recipe: Any, data: Dataset) -> None: ...

    def finish(self, checkpoint: Checkpoint, feed: Feed) -> Checkpoint:
        """Add to the checkpoint what only the method knows."""
        return checkpoint
