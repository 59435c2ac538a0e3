"""Turns a segmenter's output for a batch into what is kept of it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.classes import class_indices
from robustbench_med.data.dataset import Dataset
from robustbench_med.metrics.mask_sums import IGNORED, pixel_sums
from robustbench_med.models.classifier import Model

_SAMPLED = 2_000_000  # pixels of a split, to fit a temperature on


def _stated(probabilities: Tensor, model: Model, data: Dataset) -> Floats:
    return model.calibrated(probabilities.cpu().numpy())[:, class_indices(data.classes, model.classes)]


def kept_of(probabilities: Tensor, model: Model, data: Dataset, rows: NDArray[np.int64]) -> Tensor:
    """A segmenter's `pixel_sums`, calibrated and in the data's order. Other outputs are kept whole."""
    if data.masks is None:
        return probabilities
    pairs = zip(_stated(probabilities, model, data), data.masks[rows], strict=True)
    return torch.from_numpy(np.stack([pixel_sums(own, mask, background=0) for own, mask in pairs]))


def sampled_pixels(
    probabilities: Tensor, model: Model, data: Dataset, rows: NDArray[np.int64], images: int
) -> tuple[Floats, Indices]:
    """The probabilities and labels of some pixels of a batch: the same share of each of so many `images`."""
    assert data.masks is not None
    stated, masks = np.moveaxis(_stated(probabilities, model, data), 1, -1), data.masks[rows]
    draws = np.stack([np.random.default_rng(row).random(masks.shape[1:]) for row in rows])
    chosen = (masks != IGNORED) & (draws < _SAMPLED / (images * masks[0].size))
    return stated[chosen].astype(np.float64), masks[chosen].astype(np.int64)
