"""The training losses that torch lacks. This module loads torch, so the tasks import it only to train."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.metrics.multi_label import UNKNOWN

_SAMPLED_PIXELS = 8192  # of each batch


class KnownLabelsLoss(nn.Module):
    """Binary cross-entropy of N×C logits and N×C labels, as the mean over the labels that are known."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        known = (labels != UNKNOWN).float()
        total = functional.binary_cross_entropy_with_logits(
            logits.float(), labels * known, known, reduction="sum"
        )
        return total / known.sum().clamp(min=1)


class MaskLoss(nn.Module):
    """The Dice loss, cross-entropy or their sum, for N×C×H×W logits and N×H×W masks.

    The Dice loss is 1 less the mean over all classes of (2·Σpy + 1) / (Σp + Σy + 1), summed over the batch.
    Ignored pixels count in neither term.
    """

    def __init__(self, *, dice: bool, cross_entropy: bool) -> None:
        super().__init__()
        self.dice, self.cross_entropy = dice, cross_entropy

    def forward(self, logits: Tensor, masks: Tensor) -> Tensor:
        log_probabilities = logits.float().log_softmax(1)
        known = (masks != IGNORED)[:, None]
        one_hot = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
        terms = []
        if self.dice:
            probabilities = log_probabilities.exp() * known
            overlap = (probabilities * one_hot).sum((0, 2, 3))
            sizes = (probabilities + one_hot).sum((0, 2, 3))
            terms.append(1 - ((2 * overlap + 1) / (sizes + 1)).mean())
        if self.cross_entropy:
            terms.append(-(log_probabilities * one_hot).sum() / known.sum().clamp(min=1))
        return torch.stack(terms).sum()


class OnSampledPixels(nn.Module):
    """A loss on a random sample of a batch's pixels, which estimates that on all of them at a fixed cost."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor, masks: Tensor) -> Tensor:
        image, row, column = (
            torch.randint(length, (_SAMPLED_PIXELS,), device=masks.device) for length in masks.shape
        )
        value: Tensor = self.loss(logits[image, :, row, column], masks[image, row, column])
        return value
