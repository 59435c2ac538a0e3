"""The methods that train a plain network with a loss on its logits: the baseline, and BGDB."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robustbench_med.core.console import note
from robustbench_med.core.references import Reference
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import NetworkClassifier, at_size_of
from robustbench_med.models.networks.build import create_classifier
from robustbench_med.tasks import Feature
from robustbench_med.training.batch_loader import BatchLoader, Rows
from robustbench_med.training.losses import LOSSES, CrossEntropy
from robustbench_med.training.methods.bgdb import BGDBLoss
from robustbench_med.training.methods.plain_recipe import PlainRecipe
from robustbench_med.training.recipe import Recipe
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
            value = self.own_share * value + (1 - self.own_share) * loss(outputs, labels.roll(1, 0))
        return value


class LossOnLogits(Stage):
    """Trains a whole network by a loss on its logits."""

    def __init__(self, classifier: NetworkClassifier, recipe: PlainRecipe, loss: nn.Module) -> None:
        super().__init__(classifier, recipe)
        self.network, self.loss, self.mixup = classifier.network, loss, recipe.mixup

    def advance(self, progress: float) -> None:
        for part in self.loss.modules():
            if isinstance(part, CrossEntropy):
                part.progress = progress

    def batch(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> tuple[Mixed, Tensor]:
        if loader.data.masks is None:
            return super().batch(loader, rows, rng)
        images, masks = loader.augmented_with_masks(rows, rng)
        return self._mixed(self.classifier.inputs(images), rng), masks

    def inputs(self, loader: BatchLoader, rows: Rows, rng: np.random.Generator) -> Mixed:
        return self._mixed(super().inputs(loader, rows, rng), rng)

    def _mixed(self, inputs: Tensor, rng: np.random.Generator) -> Mixed:
        if not self.mixup:
            return Mixed(inputs)
        share = float(rng.beta(self.mixup, self.mixup))
        # Batches are shuffled, so an image's neighbour is a random partner.
        return Mixed(torch.lerp(inputs.roll(1, 0), inputs, share), share)

    def forward(self, batch: Mixed, labels: Tensor) -> Tensor:
        return batch.loss(self.loss, at_size_of(self.network(batch.inputs), labels), labels)


class BaselineRecipe(PlainRecipe):
    """The baseline learns every task."""

    needs: ClassVar[Feature | None] = None


class Baseline(Method):
    """A backbone trained with the task's usual loss, or with another `loss`."""

    recipe_type: ClassVar[type[Recipe]] = BaselineRecipe

    def __init__(self, recipe: PlainRecipe, data: Dataset) -> None:
        users_network = Reference.parse(recipe.backbone)
        self.architecture = recipe.architecture(data)
        self.classifier = create_classifier(
            self.architecture, list(data.classes), pretrained=recipe.pretrained, code=users_network
        )
        self.classifier.task = data.task
        if users_network:
            mean, std = self.classifier.preprocessing.mean, self.classifier.preprocessing.std
            note(f"{users_network.short} starts as it builds itself, and gets mean {mean} and std {std}.")
        self.stages = self.stages_for(recipe, data)

    def stages_for(self, recipe: PlainRecipe, data: Dataset) -> list[Stage]:
        """The stages that train the classifier. The methods that build on the baseline replace them."""
        return [LossOnLogits(self.classifier, recipe, create_loss(recipe, data))]


def create_loss(recipe: PlainRecipe, data: Dataset) -> nn.Module:
    """The recipe's loss, as a module from logits and labels to a scalar."""
    task = data.task
    if recipe.loss in (None, *task.loss_names) and not recipe.class_weights:
        return task.loss(recipe.loss)
    class_counts = torch.tensor(task.class_counts(data.labels[data.rows("train")], data.classes)).float()
    if users_loss := Reference.parse(recipe.loss):
        return UsersLoss(users_loss, recipe.loss_options, class_counts)
    return (LOSSES[recipe.loss] if recipe.loss else CrossEntropy)(recipe, class_counts)


class BgdbRecipe(PlainRecipe):
    """Adds the weights of the block's terms; see `BGDBLoss`."""

    needs: ClassVar[Feature | None] = Feature.SOFTMAX_METHODS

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
        block = BGDBLoss(len(data.classes), ignore_index=data.task.ignored_label, task_weight=0.0, **weights)
        task_loss = create_loss(recipe, data)
        if isinstance(task_loss, nn.CrossEntropyLoss):  # the block has that term itself
            block.weights["task"] = 1.0
            return [LossOnLogits(self.classifier, recipe, block)]
        return [LossOnLogits(self.classifier, recipe, _Sum([data.task.on_single_cases(block), task_loss]))]
