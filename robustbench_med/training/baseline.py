"""The methods that train a plain network with a loss on its logits: the baseline, and BGDB."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robustbench_med.core.console import note
from robustbench_med.core.references import Reference
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.networks import create_classifier
from robustbench_med.training.batch_loader import BatchLoader, Rows
from robustbench_med.training.bgdb import BGDBLoss
from robustbench_med.training.losses import DEFAULT_LOSS, LOSSES, CrossEntropy
from robustbench_med.training.plain_recipe import PlainRecipe
from robustbench_med.training.stage import Method, Stage
from robustbench_med.training.users_loss import UsersLoss


class Mixed(NamedTuple):
    """A batch's inputs after mixup (Zhang et al., 2018): each is blended with the one before it."""

    inputs: Tensor
    own_share: float = 1.0

    def loss(self, loss: nn.Module, outputs: object, labels: Tensor) -> Tensor:
        """The loss against both images' labels, each by its share."""
        value: Tensor = loss(outputs, labels)
        if self.own_share < 1:
            value = self.own_share * value + (1 - self.own_share) * loss(outputs, labels.roll(1))
        return value


class LossOnLogits(Stage):
    """Trains a whole network by a loss on its logits."""

    def __init__(self, classifier: NetworkClassifier, recipe: PlainRecipe, loss: nn.Module) -> None:
        super().__init__(classifier, recipe)
        self.network, self.loss, self.mixup = classifier.network, loss, recipe.mixup

    def advance(self, progress: float) -> None:
        for each in self.loss.modules():
            if isinstance(each, CrossEntropy):
                each.progress = progress

    def inputs(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> Mixed:
        inputs = super().inputs(loader, rows, rng)
        if not self.mixup:
            return Mixed(inputs)
        share = float(
            rng.beta(self.mixup, self.mixup)
        )  # batches are shuffled, so a neighbour is a random one
        return Mixed(torch.lerp(inputs.roll(1, 0), inputs, share), share)

    def forward(self, batch: Mixed, labels: Tensor) -> Tensor:
        return batch.loss(self.loss, self.network(batch.inputs), labels)


class Baseline(Method):
    """A backbone trained with cross-entropy, or with another `loss`."""

    recipe_type = PlainRecipe

    def __init__(self, recipe: PlainRecipe, data: Dataset) -> None:
        self.architecture, own = recipe.architecture(data), Reference.parse(recipe.backbone)
        self.classifier = create_classifier(
            self.architecture, list(data.classes), pretrained=recipe.pretrained, code=own
        )
        self.classifier.task = data.task
        if own:
            taken = self.classifier.preprocessing
            note(f"{own.short} starts as it builds itself, and gets mean {taken.mean} and std {taken.std}.")
        self.stages = self.stages_for(recipe, data)

    def stages_for(self, recipe: PlainRecipe, data: Dataset) -> list[Stage]:
        return [LossOnLogits(self.classifier, recipe, create_loss(recipe, data))]


def create_loss(recipe: PlainRecipe, data: Dataset) -> nn.Module:
    """The recipe's loss, as a module from logits and labels to a scalar."""
    if _is_the_usual_loss(recipe):
        return data.task.loss()
    counts = torch.tensor(np.bincount(data.labels[data.rows("train")], minlength=len(data.classes))).float()
    if reference := Reference.parse(recipe.loss):
        return UsersLoss(reference, recipe.loss_options, counts)
    return LOSSES[recipe.loss](recipe, counts)


def _is_the_usual_loss(recipe: PlainRecipe) -> bool:
    return recipe.loss == DEFAULT_LOSS and not recipe.class_weights


class BgdbRecipe(PlainRecipe):
    vlb_weight: float = Field(default=1e-3, ge=0)  # λ₁
    hybrid_weight: float = Field(default=1.0, ge=0)  # λ₂
    mu_weight: float = Field(default=1.0, ge=0)  # λ₃, for L_μ
    sigma_weight: float = Field(default=1.0, ge=0)  # λ₃, for L_σ


class _Sum(nn.ModuleList):
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.stack([loss(logits, labels) for loss in self]).sum()


class Bgdb(Baseline):
    """The baseline's network, trained with the Bernoulli-Gaussian decision block (Sun et al., AAAI 2025)."""

    recipe_type = BgdbRecipe

    def stages_for(self, recipe: PlainRecipe, data: Dataset) -> list[Stage]:
        """The recipe's loss is L_y."""
        weights = recipe.model_dump(include=set(BgdbRecipe.model_fields) - set(PlainRecipe.model_fields))
        usual = _is_the_usual_loss(recipe)
        block = BGDBLoss(len(data.classes), ignore_index=None, task_weight=float(usual), **weights)
        return [
            LossOnLogits(
                self.classifier, recipe, block if usual else _Sum([block, create_loss(recipe, data)])
            )
        ]
