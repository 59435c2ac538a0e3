"""Stops an evaluation whose model from elsewhere clearly has its outputs named in the wrong order."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.caveats import say_caveat
from robustbench_med.core.classes import class_indices
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import comma_joined
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.formats.run import Cell
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.metrics.naming import better_naming_of_channels, misnaming
from robustbench_med.models.foreign.spec import Foreign


def may_be_misnamed(model: LoadedModel) -> bool:
    """A checkpoint of ours knows the order of its outputs."""
    return isinstance(model.source.model, Foreign)


def check_class_order(model: LoadedModel, clean: Cell) -> None:
    """Check a classifier by its predictions for the clean images."""
    sample = clean.task.sample(clean.labels, clean.probabilities, clean.classes, clean.groups, DEFAULT_BINS)
    _refuse(model, clean.task.better_naming(sample))


def check_channel_order(
    model: LoadedModel,
    classes: tuple[str, ...],
    images: Iterable[tuple[NDArray[np.float32], NDArray[np.uint8]]],
) -> None:
    """Check a segmenter by some images' C×H×W probabilities, in its own order, and their H×W masks."""
    order, width = class_indices(classes, model.classifier.classes), len(classes)
    confusion = np.zeros(width**2, np.int64)
    for probabilities, mask in images:
        pairs = probabilities[order].argmax(axis=0) * width + mask
        confusion += np.bincount(pairs[mask != IGNORED], minlength=width**2)
    _refuse(model, better_naming_of_channels(confusion.reshape(width, width), classes))


def _refuse(model: LoadedModel, renamed: dict[str, str]) -> None:
    assert isinstance(model.source.model, Foreign)
    if not renamed:
        return
    if model.source.model.accepts_class_order:
        say_caveat(misnaming(model.record.name, renamed))
        return
    better = {name.casefold(): new for name, new in renamed.items()}
    order = comma_joined(better.get(name.casefold(), name) for name in model.classifier.classes)
    raise InputError(
        f"{misnaming(model.record.name, renamed)} Look up the order that it was trained with. If its order "
        f"is right as it is, pass --accept-class-order. If it is this one: --classes {order}"
    )
