"""CL: supervised contrastive learning, then a classifier on the frozen encoder."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.compute.devices import inference
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.networks.last_layer import features_entering, last_layer
from robustbench_med.training.batch_loader import BatchLoader, Rows
from robustbench_med.training.methods.baseline import Baseline, LossOnLogits, Mixed, create_loss
from robustbench_med.training.methods.plain_recipe import PlainRecipe
from robustbench_med.training.stage import Stage


class ContrastiveRecipe(PlainRecipe):
    """`epochs` and `learning_rate` are the encoder's; the loss and mixup are the classifier's."""

    contrastive_temperature: float = Field(default=0.1, gt=0)
    projection_width: int = Field(default=128, ge=2)
    head_epochs: int = Field(default=3, ge=1)
    head_learning_rate: float = Field(default=1e-2, gt=0)


def supervised_contrastive_loss(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Khosla et al.'s (2020) loss: for each view, the mean of −log softmax over the others of its class.

    The softmax is over its cosines with all other views, divided by the temperature.

    Args:
        projections: views × width, with at least two views of every class.
        labels: each view's class.
        temperature: the lower it is, the more the nearest views count.
    """
    with torch.autocast(projections.device.type, enabled=False):
        directions = functional.normalize(projections.float(), dim=1)
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        log_shares = (directions @ directions.T / temperature).masked_fill(itself, -torch.inf).log_softmax(1)
        alike = (labels[:, None] == labels) & ~itself
        return -(log_shares.where(alike, 0).sum(1) / alike.sum(1)).mean()


class _ContrastiveStage(Stage):
    """Trains the encoder on two views. The last layer learns beside it, as a probe that picks the epoch."""

    name = "encoder"

    def __init__(self, classifier: NetworkClassifier, recipe: ContrastiveRecipe) -> None:
        super().__init__(classifier, recipe)
        self.network, self.temperature = classifier.network, recipe.contrastive_temperature
        self.probe = last_layer(self.network, len(classifier.classes))[1]
        width = self.probe.in_features
        self.projection = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, recipe.projection_width)
        )

    def inputs(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> Tensor:
        views: Tensor = super().inputs(loader, np.tile(rows, 2), rng)
        return views

    def forward(self, views: Tensor, labels: Tensor) -> Tensor:
        labels = labels.repeat(2)
        with features_entering(self.probe, detach=True) as features:
            logits = self.network(views)
        contrast = supervised_contrastive_loss(self.projection(features[0]), labels, self.temperature)
        return contrast + functional.cross_entropy(logits, labels)


class _ClassifierStage(LossOnLogits):
    """Trains the last layer alone, with every class drawn equally often."""

    name = "head"

    def __init__(self, classifier: NetworkClassifier, recipe: ContrastiveRecipe, loss: nn.Module) -> None:
        super().__init__(classifier, recipe, loss)
        self.network = self.head = last_layer(classifier.network, len(classifier.classes))[1]
        self.epochs, self.learning_rate, self.balanced = recipe.head_epochs, recipe.head_learning_rate, True

    def inputs(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> Mixed:
        mixed = super().inputs(loader, rows, rng)
        with inference(loader.device, loader.precision), features_entering(self.head) as features:
            self.classifier.network(mixed.inputs)
        return Mixed(features[0].float(), mixed.own_share)


class Contrastive(Baseline):
    """Supervised contrastive learning, then an oversampled linear classifier (Marrakchi et al., 2021)."""

    recipe_type = ContrastiveRecipe

    def stages_for(self, recipe: PlainRecipe, data: Dataset) -> list[Stage]:
        assert isinstance(recipe, ContrastiveRecipe)
        return [
            _ContrastiveStage(self.classifier, recipe),
            _ClassifierStage(self.classifier, recipe, create_loss(recipe, data)),
        ]
