"""From a network's probabilities for some of a dataset's images to what is kept of them."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.classes import class_indices
from robustbench_med.data.dataset import Dataset
from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.models.classifier import Model

_PIXELS_TO_FIT_ON = 2_000_000  # of a split, for a temperature


def stated_by(model: Model, data: Dataset, probabilities: Floats) -> Floats:
    """The probabilities that a model states for those of its network: calibrated, in the data's order."""
    return model.calibrated(probabilities)[:, class_indices(data.classes, model.classes)]


def _pixels_stated_by(model: Model, data: Dataset, probabilities: Tensor) -> Tensor:
    """As `stated_by`, for a segmenter's N×C×H×W probabilities on their device."""
    calibrated = model.calibrated_pixels(probabilities)
    order = np.array(class_indices(data.classes, model.classes))
    if np.array_equal(order, np.arange(calibrated.shape[1])):
        return calibrated
    return calibrated.index_select(1, to_device(order, calibrated.device))


def predicted_masks(model: Model, data: Dataset, probabilities: Floats) -> Indices:
    """A segmenter's N×H×W masks, of the data's classes, for the N×C×H×W probabilities of its `infer`."""
    return np.stack([model.mask_rule(image, data.classes) for image in stated_by(model, data, probabilities)])


def kept_of(
    probabilities: Tensor,
    model: Model,
    data: Dataset,
    rows: NDArray[np.int64],
    masks: NDArray[np.uint8] | None = None,
) -> Tensor:
    """What the task keeps of the probabilities for the images at `rows`; see `OutputRules.reduce_batch`.

    `masks` take the place of the data's own, where a fault has moved those.
    """
    if masks is None and data.masks is not None:
        masks = data.masks[rows]
    state, decide = partial(_pixels_stated_by, model, data), partial(model.mask_rule, classes=data.classes)
    return data.task.output_rules().reduce_batch(probabilities, state, decide, masks)


def sampled_pixels(
    probabilities: Tensor,
    model: Model,
    data: Dataset,
    rows: NDArray[np.int64],
    images: int,
    masks: NDArray[np.uint8] | None = None,
) -> tuple[Floats, Indices]:
    """A random sample of a batch's pixels, to fit a segmenter's temperature on.

    Args:
        probabilities: N×C×H×W, from the model's `infer`.
        model: the segmenter.
        data: the dataset, with its masks.
        rows: the N images' rows in it. Each image's sample depends on its row alone.
        images: the number of images in all the batches, which give the same share of their pixels.
        masks: N×H×W, in place of the data's own, where a fault has moved those.

    Returns:
        The M×C probabilities that the model states for the sampled pixels, and their M true classes.
    """
    assert data.masks is not None
    masks = data.masks[rows] if masks is None else masks
    by_pixel = np.moveaxis(stated_by(model, data, probabilities.cpu().numpy()), 1, -1)
    share = _PIXELS_TO_FIT_ON / (images * masks[0].size)
    draws = np.stack([np.random.default_rng(row).random(masks.shape[1:]) for row in rows])
    chosen = (masks != IGNORED) & (draws < share)
    return by_pixel[chosen].astype(np.float64), masks[chosen].astype(np.int64)
