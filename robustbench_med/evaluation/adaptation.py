"""Batch-norm adaptation (Schneider et al., 2020) to one condition, on validation images under it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from robustbench_med.compute.devices import inference, with_halving
from robustbench_med.core.arrays import Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import class_indices
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, within
from robustbench_med.core.storage import digest
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.splits import check_validation_size
from robustbench_med.evaluation.batches import CorruptedBatches, Rows
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.evaluation.pixel_outputs import stated_by
from robustbench_med.evaluation.tent import check_tent, entropy_minimised
from robustbench_med.formats.calibration import Calibration
from robustbench_med.views.calibration_fit import fit_temperature

_MOST_IMAGES = 1024
_FEWEST_IMAGES = 8
_AT_A_TIME = 64  # whatever --batch-size is, since the statistics depend on it; fewer only if memory runs out


def check_enough_to_adapt(count: int) -> None:
    """Refuse a number of validation images that is too small to take statistics from."""
    if count < _FEWEST_IMAGES:
        raise InputError(f"--adapt needs {_FEWEST_IMAGES} validation images, and the data has {count}.")


def check_adaptable(models: Sequence[LoadedModel], data: Dataset, split: str) -> None:
    """Refuse an adaptation that would do nothing, or that has no images of its own."""
    adapting = [model for model in models if model.source.settings.adapt]
    if not adapting:
        return
    if without := [model.record.name for model in adapting if not _layers(model)]:
        raise InputError(
            f"{without[0]} has no batch normalisation to adapt, as most transformers have none. Leave out "
            "--adapt. If it is a saved graph, which hides its layers, give its weights with --arch."
        )
    for model in adapting:
        if model.source.settings.uses_tent:
            check_tent(model, _layers(model))
    if split == "all":
        raise InputError(
            "Adaptation needs validation images that are not scored. Give the data a `split` column with "
            "val and test, and leave out --split all."
        )
    count = len(data.rows("val"))
    check_enough_to_adapt(count)
    check_validation_size(count)
    if split == "val":
        caveat(
            "The models are adapted on the validation images that they are scored on, which flatters them."
        )


@contextmanager
def adapted(twins: Sequence[LoadedModel], batches: CorruptedBatches, precision: str) -> Iterator[None]:
    """Give models the statistics, and perhaps the temperature, of one condition, and then their own again.

    Args:
        twins: a group of `twins_among`, whose one network is adapted once. If it does not adapt, it is left.
        batches: the images under the condition.
        precision: of the network's arithmetic.
    """
    model = twins[0]
    if not model.source.settings.adapt:
        yield
        return
    layers, calibrations = _layers(model), [twin.base.calibration for twin in twins]
    with_temperature = [twin for twin in twins if twin.source.settings.fits_temperature]
    before = [(layer, layer.momentum, [buffer.clone() for buffer in layer.buffers()]) for layer in layers]

    def adapt(at_a_time: int) -> None:
        parts = _validation_parts(batches.data, at_a_time)
        _take_statistics(model, layers, batches, parts, precision)
        if with_temperature:
            probabilities = _probabilities(model, batches, parts, precision)
            for twin in with_temperature:
                twin.base.calibration = None
                twin.base.calibration = _temperature(twin, probabilities, batches, parts)

    parts_of_size = partial(_validation_parts, batches.data)
    try:
        with entropy_minimised(model, layers, batches, parts_of_size, _AT_A_TIME, precision):
            with_halving(adapt, _AT_A_TIME)
            yield
    finally:
        for twin, calibration in zip(twins, calibrations, strict=True):
            twin.base.calibration = calibration
        for layer, momentum, buffers in before:
            layer.momentum, layer.training = momentum, False
            for buffer, old in zip(layer.buffers(), buffers, strict=True):
                buffer.copy_(old)


def _layers(model: LoadedModel) -> list[_BatchNorm]:
    """The model's batch normalisations that keep statistics."""
    modules = model.base.network.modules()
    return [layer for layer in modules if isinstance(layer, _BatchNorm) and layer.track_running_stats]


def _validation_parts(data: Dataset, at_a_time: int) -> list[Rows]:
    """A fixed sample in a fixed, mixed order: ids may be sorted by class, and a batch must not be."""
    rows = sorted(data.rows("val", _MOST_IMAGES), key=lambda row: digest("adapt", data.ids[row]))
    return np.array_split(np.array(rows), math.ceil(len(rows) / at_a_time))


def _take_statistics(
    model: LoadedModel,
    layers: Sequence[_BatchNorm],
    batches: CorruptedBatches,
    parts: list[Rows],
    precision: str,
) -> None:
    """Replace each layer's mean and variance by their averages over the batches, and freeze them."""
    done = 0
    for batch in batches.of(parts):
        done += len(batch.images)
        for layer in layers:
            layer.momentum, layer.training = len(batch.images) / done, True
        with inference(batches.device, precision):
            model.base.start(batch)
    for layer in layers:
        layer.training = False


def _probabilities(
    model: LoadedModel, batches: CorruptedBatches, parts: list[Rows], precision: str
) -> Floats:
    """A model's probabilities for the images of all the parts, before any calibration."""
    outputs = []
    for batch in batches.of(parts):
        with inference(batches.device, precision):
            outputs.append(model.classifier.infer(batch).probabilities)
    return torch.cat(outputs).cpu().double().numpy()


def _temperature(
    model: LoadedModel, probabilities: Floats, batches: CorruptedBatches, parts: list[Rows]
) -> Calibration:
    """The temperature that fits the model's `_probabilities` under one condition, in its class order."""
    data = batches.data
    probabilities = stated_by(model.classifier, data, probabilities)
    slot = model.record.slot(batches.corruptor.condition)
    with within(str(slot)):
        fitted = fit_temperature(probabilities, data.labels[np.concatenate(parts)])
    note(f"Temperature of {slot}: {fitted.temperature:.3f}.")
    return fitted.reordered(class_indices(model.classifier.classes, data.classes))
