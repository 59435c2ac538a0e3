"""The methods that train a plain network with a loss on its logits: the baseline, and BGDB."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from robustbench_med.core.console import note
from robustbench_med.core.references import Reference
from robustbench_med.data.dataset import Dataset
from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.models.classifier import NetworkClassifier, at_size_of
from robustbench_med.models.networks.build import create_classifier
from robustbench_med.tasks.losses import MaskLoss
from robustbench_med.training.batch_loader import BatchLoader, Rows
from robustbench_med.training.losses import DEFAULT_LOSS, LOSSES, MASK_LOSSES, CrossEntropy
from robustbench_med.training.methods.bgdb import BGDBLoss
from robustbench_med.training.methods.plain_recipe import PlainRecipe
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.stage import Method, Stage
from robustbench_med.training.users_loss import UsersLoss

_BGDB_PIXELS = 8192  # of each batch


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
        for each in self.loss.modules():
            if isinstance(each, CrossEntropy):
                each.progress = progress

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
        share = float(
            rng.beta(self.mixup, self.mixup)
        )  # batches are shuffled, so a neighbour is a random one
        return Mixed(torch.lerp(inputs.roll(1, 0), inputs, share), share)

    def forward(self, batch: Mixed, labels: Tensor) -> Tensor:
        return batch.loss(self.loss, at_size_of(self.network(batch.inputs), labels), labels)


class BaselineRecipe(PlainRecipe):
    tasks: ClassVar[tuple[str, ...]] = ("classification", "multi-label", "segmentation")


class Baseline(Method):
    """A backbone trained with the task's usual loss, or with another `loss`."""

    recipe_type: ClassVar[type[Recipe]] = BaselineRecipe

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
    if data.task.dense and recipe.loss in MASK_LOSSES:
        return MaskLoss(**MASK_LOSSES[recipe.loss])
    if _is_the_usual_loss(recipe):
        return data.task.loss()
    labels = data.labels[data.rows("train")]
    counts = torch.tensor(
        (labels if data.task.dense else data.task.classes_in(labels, data.classes)).sum(axis=0)
    ).float()
    if reference := Reference.parse(recipe.loss):
        return UsersLoss(reference, recipe.loss_options, counts)
    return LOSSES[recipe.loss or DEFAULT_LOSS](recipe, counts)


def _is_the_usual_loss(recipe: PlainRecipe) -> bool:
    return recipe.loss in (None, DEFAULT_LOSS) and not recipe.class_weights


class BgdbRecipe(PlainRecipe):
    tasks: ClassVar[tuple[str, ...]] = ("classification", "segmentation")

    vlb_weight: float = Field(default=1e-3, ge=0)  # λ₁
    hybrid_weight: float = Field(default=1.0, ge=0)  # λ₂
    mu_weight: float = Field(default=1.0, ge=0)  # λ₃, for L_μ
    sigma_weight: float = Field(default=1.0, ge=0)  # λ₃, for L_σ


class _Sum(nn.ModuleList):
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.stack([loss(logits, labels) for loss in self]).sum()


class _OnSomePixels(nn.Module):
    """A loss on a random sample of a batch's pixels, which estimates that on all of them at a fixed cost."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor, masks: Tensor) -> Tensor:
        image, row, column = (
            torch.randint(side, (_BGDB_PIXELS,), device=masks.device) for side in masks.shape
        )
        value: Tensor = self.loss(logits[image, :, row, column], masks[image, row, column])
        return value


class Bgdb(Baseline):
    """The baseline's network, trained with the Bernoulli-Gaussian decision block (Sun et al., AAAI 2025)."""

    recipe_type = BgdbRecipe

    def stages_for(self, recipe: PlainRecipe, data: Dataset) -> list[Stage]:
        """The recipe's loss is L_y."""
        weights = recipe.model_dump(include=set(BgdbRecipe.model_fields) - set(PlainRecipe.model_fields))
        if data.task.dense:
            block = BGDBLoss(len(data.classes), ignore_index=IGNORED, task_weight=0.0, **weights)
            return [
                LossOnLogits(self.classifier, recipe, _Sum([_OnSomePixels(block), create_loss(recipe, data)]))
            ]
        usual = _is_the_usual_loss(recipe)
        block = BGDBLoss(len(data.classes), ignore_index=None, task_weight=float(usual), **weights)
        return [
            LossOnLogits(
                self.classifier, recipe, block if usual else _Sum([block, create_loss(recipe, data)])
            )
        ]
