"""From whatever a network returns while it trains to its logits and their loss."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from robustbench_med.core.errors import InputError
from robustbench_med.models.classifier import at_size_of
from robustbench_med.models.foreign.selection import select_output
from robustbench_med.training.users_loss import UsersLoss

_AXES_OF_MASKS = 3  # N×H×W


def logits_in(outputs: object, classes: int, *, for_masks: bool) -> Tensor:
    """The logits among a network's outputs.

    Args:
        outputs: a tensor, or a tuple, list, dict or dataclass of them. Of several, the logits are the one
            that is named `logits` or `out`, or else the only one of their shape.
        classes: C.
        for_masks: the logits are N×C×H×W, and not N×C.

    Example:
        >>> features, logits = torch.zeros(4, 512), torch.zeros(4, 7)
        >>> logits_in((features, logits), classes=7, for_masks=False) is logits
        True
    """
    axes = ["N", str(classes), "H", "W"] if for_masks else ["N", str(classes)]

    def has_their_shape(tensor: Tensor) -> bool:
        return tensor.ndim == len(axes) and tensor.shape[1] == classes

    with suppress(InputError):  # its advice is an option of `evaluate`
        logits = select_output(outputs, None, has_their_shape, "The backbone")
        if has_their_shape(logits):
            return logits
    raise InputError(
        f"While it trains, the backbone returns a {type(outputs).__name__} that does not have exactly one "
        f"tensor of {'×'.join(axes)} logits. Return a dict with them under 'logits', or use the outputs in a "
        "loss or a step of your own: --set loss=FILE.py:NAME"
    )


def loss_of_outputs(loss: nn.Module, classes: int, outputs: object, targets: Tensor) -> Tensor:
    """The loss of a network's outputs. The user's own loss gets all of them, and ours get the logits.

    Args:
        loss: a module of logits and targets, or a list of such terms, which are summed.
        classes: the number of the task's classes.
        outputs: what the network has returned. A lone map is resized to the masks.
        targets: N class indices, N×C findings or N×H×W masks.
    """
    for_masks = targets.ndim == _AXES_OF_MASKS
    if not isinstance(loss, UsersLoss | nn.ModuleList):
        outputs = logits_in(outputs, classes, for_masks=for_masks)
    if for_masks and isinstance(outputs, Tensor) and outputs.ndim == _AXES_OF_MASKS + 1:
        outputs = at_size_of(outputs, targets)
    if isinstance(loss, nn.ModuleList):
        return torch.stack([loss_of_outputs(term, classes, outputs, targets) for term in loss]).sum()
    value: Tensor = loss(outputs, targets)
    return value
