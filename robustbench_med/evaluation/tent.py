"""TENT (Wang et al., 2021): adapts batch normalisation's scales and shifts to make predictions confident."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from robustbench_med.compute.devices import autocast, full_float32, with_halving
from robustbench_med.core.errors import InputError
from robustbench_med.evaluation.batches import CorruptedBatches, Rows
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.models.classifier import Batch
from robustbench_med.models.diffusion.classifier import DiffusionClassifier
from robustbench_med.tasks import Feature, Task

_LEARNING_RATE = 1e-3  # of Adam


def mean_entropy(probabilities: Tensor, task: Task) -> Tensor:
    """The mean entropy of predictions, in nats. An image's is the sum over its findings, if it has several.

    Args:
        probabilities: N×C, or N×C×H×W for a segmenter, whose pixels count alike.
        task: says whether the C classes exclude each other.

    Example:
        >>> from robustbench_med.tasks import DEFAULT_TASK
        >>> round(mean_entropy(torch.tensor([[0.5, 0.5], [1.0, 0.0]]), DEFAULT_TASK).item(), 3)
        0.347
    """
    if not task.supports(Feature.SOFTMAX_METHODS):  # each finding is present or absent
        probabilities = torch.cat([probabilities, 1 - probabilities], dim=1)
    above_zero = probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny)
    return -(above_zero * above_zero.log()).sum(1).mean()


def check_tent(model: LoadedModel, layers: Sequence[_BatchNorm]) -> None:
    """Refuse a model that has these batch normalisations, if TENT cannot adapt it."""
    if isinstance(model.base, DiffusionClassifier):
        raise _refusal(model, "samples its predictions, so they have no gradient")
    if not _scales_and_shifts(layers):
        raise _refusal(model, "has no scales or shifts in its batch normalisation")


@contextmanager
def entropy_minimised(
    model: LoadedModel,
    layers: Sequence[_BatchNorm],
    batches: CorruptedBatches,
    parts_of_size: Callable[[int], list[Rows]],
    batch_size: int,
    precision: str,
) -> Iterator[None]:
    """Give a model that takes TENT the scales and shifts for one condition, and then its own again.

    Adam takes one step for each batch, in which the layers normalise by that batch's own statistics. The
    stored statistics stay as they are; the caller takes them afterwards, with the new scales and shifts.

    Args:
        model: one that does not take TENT is left alone.
        layers: its batch normalisations.
        batches: the images under the condition. Their labels are not used.
        parts_of_size: gives the rows of the batches to adapt on, for a batch size.
        batch_size: it is halved if memory runs out.
        precision: of the network's arithmetic.
    """
    if not model.source.settings.uses_tent:
        yield
        return
    weights = _scales_and_shifts(layers)
    originals = [weight.detach().clone() for weight in weights]

    def adapt(size: int) -> None:
        _assign(weights, originals)  # an attempt may have run out of memory half way
        with _learning(layers, weights), full_float32():
            _descend(model, weights, batches, parts_of_size(size), precision)

    try:
        with_halving(adapt, batch_size)
        yield
    finally:
        _assign(weights, originals)


def _descend(
    model: LoadedModel,
    weights: Sequence[nn.Parameter],
    batches: CorruptedBatches,
    parts: list[Rows],
    precision: str,
) -> None:
    # Adam works on copies of at least 32 bits. That also leaves the `grad` of the user's weights alone.
    copies = [
        weight.detach().to(torch.promote_types(weight.dtype, torch.float32), copy=True) for weight in weights
    ]
    optimiser = torch.optim.Adam(copies, _LEARNING_RATE)
    for batch in batches.of(parts):
        with torch.enable_grad(), autocast(batches.device, precision):
            entropy = mean_entropy(_differentiable_probabilities(model, batch), batches.data.task)
        if not entropy.requires_grad:
            raise _refusal(model, "gives predictions without a gradient, as under torch.no_grad")
        gradients = torch.autograd.grad(entropy, weights, materialize_grads=True)
        for copy, gradient in zip(copies, gradients, strict=True):
            copy.grad = gradient.to(copy.dtype)
        optimiser.step()
        _assign(weights, copies)


def _differentiable_probabilities(model: LoadedModel, batch: Batch) -> Tensor:
    """The very probabilities that are scored, by the model's `infer` without its `torch.no_grad`."""
    infer = inspect.unwrap(type(model.base).infer)
    probabilities: Tensor = infer(model.base, batch).probabilities
    return probabilities


@contextmanager
def _learning(layers: Sequence[_BatchNorm], weights: Sequence[nn.Parameter]) -> Iterator[None]:
    """Meanwhile, the layers normalise by each batch's statistics, and even frozen weights have gradients."""
    frozen = [weight for weight in weights if not weight.requires_grad]
    for weight in frozen:
        weight.requires_grad_(True)
    for layer in layers:
        layer.training, layer.track_running_stats = True, False
    try:
        yield
    finally:
        for layer in layers:
            layer.training, layer.track_running_stats = False, True
        for weight in frozen:
            weight.requires_grad_(False)


def _scales_and_shifts(layers: Sequence[_BatchNorm]) -> list[nn.Parameter]:
    weights = (weight for layer in layers for weight in (layer.weight, layer.bias))
    return list(dict.fromkeys(weight for weight in weights if weight is not None))


@torch.no_grad()
def _assign(weights: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)


def _refusal(model: LoadedModel, cause: str) -> InputError:
    return InputError(f"TENT cannot adapt {model.record.name}, which {cause}. Use: --adapt batch-norm")
