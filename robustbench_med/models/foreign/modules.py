"""Looks into a user's torch module: its device, its mode, its weights and its own code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

from robustbench_med.core.console import note
from robustbench_med.models.foreign.torchscript import frozen_weights


@contextmanager
def restored_afterwards(models: Sequence[object]) -> Iterator[None]:
    """Give those of the models that are modules back on their devices and in their modes."""
    homes = [(model, first_float(model).device) for model in models if isinstance(model, nn.Module)]
    parts = [part for model, _ in homes for part in model.modules()]
    modes = [(part, part.training) for part in parts if hasattr(part, "training")]
    try:
        yield
    finally:
        for module, home in homes:
            module.to(home)
        for part, training in modes:
            part.training = training


def first_float(module: nn.Module) -> Tensor:
    """The first floating-point weight of a module, which shows its device and type; else an empty tensor."""
    tensors = chain(module.parameters(), module.buffers(), frozen_weights(module))
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.zeros(0))


def say_if_training(name: str, module: nn.Module) -> None:
    """Say that a module which came in training mode will not be run in it."""
    if any(getattr(layer, "training", False) and _depends_on_mode(layer) for layer in module.modules()):
        note(f"{name} is in training mode. It is run in eval mode.")


def _depends_on_mode(layer: nn.Module) -> bool:
    return isinstance(layer, nn.modules.batchnorm._BatchNorm | nn.modules.dropout._DropoutNd)
