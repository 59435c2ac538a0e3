"""The usual training losses of the tasks that torch has none for."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.metrics.multi_label import UNKNOWN


class KnownLabelsLoss(nn.Module):
    """Binary cross-entropy, as the mean over the labels that are known."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        known = (labels != UNKNOWN).float()
        total = functional.binary_cross_entropy_with_logits(
            logits.float(), labels * known, known, reduction="sum"
        )
        return total / known.sum().clamp(min=1)


class MaskLoss(nn.Module):
    """The Dice loss, cross-entropy or their sum, for N×C×H×W logits and N×H×W masks.

    The Dice loss is 1 less the mean over all classes of (2·Σpy + 1) / (Σp + Σy + 1), summed over the batch.
    """

    def __init__(self, *, dice: bool, cross_entropy: bool) -> None:
        super().__init__()
        self.dice, self.cross_entropy = dice, cross_entropy

    def forward(self, logits: Tensor, masks: Tensor) -> Tensor:
        logs, known = logits.float().log_softmax(1), (masks != IGNORED)[:, None]
        is_class = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
        terms = []
        if self.dice:
            stated = logs.exp() * known
            overlap, sizes = (each.sum((0, 2, 3)) for each in (stated * is_class, stated + is_class))
            terms.append(1 - ((2 * overlap + 1) / (sizes + 1)).mean())
        if self.cross_entropy:
            terms.append(-(logs * is_class).sum() / known.sum().clamp(min=1))
        return torch.stack(terms).sum()
