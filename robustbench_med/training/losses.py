"""The built-in losses. Each gives a value per image, so that class weights go with any of them."""

import math
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.tasks.task import CROSS_ENTROPY

if TYPE_CHECKING:
    from robustbench_med.training.methods.plain_recipe import PlainRecipe

_REWEIGHT_FROM = 0.8  # of LDAM's training
_BETA = 0.9999  # of the effective number of images (Cui et al., 2019), by which LDAM then weights


class CrossEntropy(nn.Module):
    """−log p of the true class."""

    keys: ClassVar[tuple[str, ...]] = ()  # the recipe's keys that only this loss reads
    counts: Tensor  # training images by class; 1 for a class that has none

    def __init__(self, recipe: "PlainRecipe", class_counts: Tensor) -> None:
        super().__init__()
        self.recipe = recipe
        self.progress = 0.0  # the share of the training's steps that are done
        self.register_buffer("counts", class_counts.clamp(min=1), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean of the images' losses, weighted by class as torch's `weight` does it."""
        return self.mean(self.per_image(logits.float(), labels), self.class_weights()[labels])

    def per_image(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The N losses of N×C logits and N class indices."""
        return functional.cross_entropy(logits, labels, reduction="none")

    def class_weights(self) -> Tensor:
        """A weight for each of the C classes."""
        return 1 / self.counts if self.recipe.class_weights else torch.ones_like(self.counts)

    def mean(self, losses: Tensor, weights: Tensor) -> Tensor:
        return (weights * losses).sum() / weights.sum()


class Focal(CrossEntropy):
    """Focal loss (Lin et al., 2017): cross-entropy times (1 − p) to the power `focal_gamma`."""

    keys = ("focal_gamma",)

    def per_image(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = super().per_image(logits, labels)
        doubt = -torch.expm1(-losses)
        return doubt.clamp(min=1e-12).pow(self.recipe.focal_gamma) * losses  # at 0 a root has no gradient


class LabelSmoothing(CrossEntropy):
    """Cross-entropy with smoothed labels, less a share of the entropy (Roschewitz et al., 2025)."""

    keys = ("label_smoothing", "entropy_weight")

    def per_image(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothed = functional.cross_entropy(
            logits, labels, reduction="none", label_smoothing=self.recipe.label_smoothing
        )
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
        return smoothed - self.recipe.entropy_weight * entropy


class LogitAdjustment(CrossEntropy):
    """Logit adjustment (Menon et al., 2021): cross-entropy of the logits plus the log of the class priors."""

    keys = ("adjustment_tau",)

    def per_image(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_priors = (self.counts / self.counts.sum()).log()
        return super().per_image(logits + self.recipe.adjustment_tau * log_priors, labels)


class Ldam(CrossEntropy):
    """LDAM (Cao et al., 2019): a cosine head, wider margins for rarer classes, and deferred class weights."""

    keys = ("ldam_margin", "ldam_scale")

    def per_image(self, logits: Tensor, labels: Tensor) -> Tensor:
        margins = self.recipe.ldam_margin * (self.counts.min() / self.counts) ** 0.25
        is_true = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
        return super().per_image(logits - self.recipe.ldam_scale * margins * is_true, labels)

    def class_weights(self) -> Tensor:
        if self.progress < _REWEIGHT_FROM:
            return super().class_weights()
        return (1 - _BETA) / -torch.expm1(self.counts * math.log(_BETA))


class Ohem(CrossEntropy):
    """Online hard example mining (Shrivastava et al., 2016): the mean of a batch's largest losses."""

    keys = ("ohem_share",)

    def mean(self, losses: Tensor, weights: Tensor) -> Tensor:
        hardest = losses.topk(max(1, round(self.recipe.ohem_share * len(losses)))).indices
        return super().mean(losses[hardest], weights[hardest])


LOSSES: dict[str, type[CrossEntropy]] = {
    CROSS_ENTROPY: CrossEntropy,
    "focal": Focal,
    "label-smoothing": LabelSmoothing,
    "ldam": Ldam,
    "logit-adjustment": LogitAdjustment,
    "ohem": Ohem,
}
