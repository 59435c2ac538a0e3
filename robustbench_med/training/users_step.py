"""A training step of the user's own: how it is built, what it can ask for, and what is refused."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from robustbench_med.core.errors import InputError, listing, within
from robustbench_med.core.references import Reference, users_code
from robustbench_med.data.dataset import Dataset
from robustbench_med.tasks import Feature
from robustbench_med.training.attributes import Attributes
from robustbench_med.training.outputs import loss_of_outputs
from robustbench_med.training.step import TrainingStage
from robustbench_med.training.training_batch import TrainingBatch, output_layer
from robustbench_med.training.users_callable import Role, checked_loss

STEP = Role(
    "step",
    arguments=("network", "batch"),
    on_request=("network", "loss", "classes", "class_counts", "feature_width", "attribute_values"),
)


class Offers(nn.Module):
    """What a step, or its builder, can ask for. As a module, it takes those to the device.

    Args:
        network: the one that is trained.
        loss: the recipe's.
        class_counts: the training images of each class.
        data: the dataset.

    Attributes:
        asked_for: the names that have been asked for so far.
    """

    class_counts: Tensor

    def __init__(self, network: nn.Module, loss: nn.Module, class_counts: Tensor, data: Dataset) -> None:
        super().__init__()
        self.loss, self._data = loss, data
        self.register_buffer("class_counts", class_counts.clone(), persistent=False)
        self.asked_for: set[str] = set()
        self._values: dict[str, Any] = {  # in a dict, the network is no part of this module
            "network": network,
            "loss": partial(loss_of_outputs, loss, len(data.classes)),
            "classes": len(data.classes),
            "attribute_values": Attributes(data),
        }

    def offer(self, name: str) -> Any:
        """The value for one of the names that `STEP` has on request."""
        self.asked_for.add(name)
        if name == "feature_width" and name not in self._values:  # not every network has a last layer
            layer = output_layer(self._values["network"], self._data)
            self._values[name] = layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels
        return self.class_counts if name == "class_counts" else self._values[name]


class UsersStep(nn.Module):
    """Calls the user's step with what it asks for, and checks what it gives. Its parameters are trained."""

    def __init__(
        self, reference: Reference, step: Callable[..., Any], options: Mapping[str, Any], offers: Offers
    ) -> None:
        super().__init__()
        self.reference, self.step, self.options, self.offers = reference, step, options, offers
        self._requests = STEP.requests_of(step)
        for name in self._requests:  # so that what cannot be had is refused before the training
            offers.offer(name)
        self._weights_are_checked = False

    def begin(self, network: nn.Module, batches: Iterator[TrainingBatch]) -> None:
        if begin := getattr(self.step, "begin", None):
            with users_code(f"{self.reference}, in `begin`,"):
                begin(network, batches)

    def forward(self, network: nn.Module, batch: TrainingBatch) -> Tensor:
        asked_for = {name: self.offers.offer(name) for name in self._requests}
        is_first = not self._weights_are_checked
        trained = {*network.parameters(), *self.parameters()} if is_first else set()
        with users_code(self.reference):
            loss = checked_loss(self.step(network, batch, **asked_for, **self.options), self.reference)
        if is_first:
            self._check_what_learns(loss, network, trained)
            self._weights_are_checked = True
        return loss

    def _check_what_learns(self, loss: Tensor, network: nn.Module, trained: set[nn.Parameter]) -> None:
        """Refuse a loss that misses the network, or that rests on parameters which the optimiser lacks."""
        with_gradients = set(_parameters_behind(loss))
        if with_gradients.isdisjoint(network.parameters()):
            raise InputError(
                f"The loss of {self.reference} has no gradient for the network, which would stay as it is. "
                "Run the network that the step is called with, and not a copy."
            )
        if strays := with_gradients - trained:
            shapes = listing(sorted("×".join(map(str, weight.shape)) or "1" for weight in strays), 3)
            raise InputError(
                f"{self.reference} uses parameters that nothing would train (of the shapes {shapes}). Make "
                "the step an nn.Module that creates them in __init__, or freeze them: requires_grad_(False)"
            )


def _parameters_behind(loss: Tensor) -> Iterator[nn.Parameter]:
    """The parameters that get a gradient from a loss."""
    waiting: list[Any] = [loss.grad_fn]
    visited = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in visited:
            visited.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(getattr(node, "variable", None), nn.Parameter):
                yield node.variable


def users_stages(
    reference: Reference, options: Mapping[str, Any], offers: Offers, data: Dataset
) -> list[TrainingStage]:
    """The checked stages of a recipe's `step`. A plain step makes one stage, with the recipe's settings."""
    built, options_left = STEP.create(reference, options, offers.offer)
    stages = [
        part if isinstance(part, TrainingStage) else TrainingStage(part)
        for part in (built if isinstance(built, Sequence) else [built])
    ]
    if not (stages and all(callable(stage.step) for stage in stages)):
        raise InputError(f"{reference} must give {STEP.form}, or a list of TrainingStage.")
    names = [stage.name for stage in stages]
    for stage in stages:
        with within(f"{reference.short}, stage '{stage.name}'"):
            if names.count(stage.name) > 1:
                raise InputError(
                    "Two stages have this name. Name each, as in TrainingStage(step, name='head')."
                )
            _check_stage(stage, offers.offer("network"), data)
    return [replace(stage, step=UsersStep(reference, stage.step, options_left, offers)) for stage in stages]


def _check_stage(stage: TrainingStage, network: nn.Module, data: Dataset) -> None:
    if not (isinstance(stage.name, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 -]*", stage.name)):
        raise InputError("Its name may have only letters, digits, spaces and hyphens.")
    epochs, rate = stage.epochs, stage.learning_rate
    if not (epochs is None or (isinstance(epochs, int) and epochs >= 1)):
        raise InputError(f"epochs must be a whole number from 1, and not {epochs!r}.")
    if not (rate is None or (isinstance(rate, int | float) and 0 < rate < math.inf)):
        raise InputError(f"learning_rate must be a number above 0, and not {rate!r}.")
    if stage.balanced_sampling:
        data.task.require(Feature.CLASS_BALANCING, "balanced_sampling")
    layers, trained = list(network.modules()), stage.trained_layers(network)
    if not (trained and all(any(part is layer for layer in layers) for part in trained)):
        raise InputError("`trains` takes layers of the network, which the step's builder gets as `network`.")
    if isinstance(stage.step, nn.Module) and any(map(is_lazy, stage.step.parameters())):
        raise InputError("A lazy layer has no weights to train yet. Ask for `feature_width` in __init__.")
