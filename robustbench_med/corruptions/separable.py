"""Filters and resampling that work along one axis at a time.

Each output row is a weighted sum of a few input rows, which `embedding_bag` computes for a whole batch in one
call and in a fixed order. Columns are done as the rows of the transposed image.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device


@dataclass(frozen=True)
class Taps:
    """For each output row, the input rows that it mixes and their weights."""

    rows: Tensor
    weights: Tensor

    @classmethod
    def of(cls, rows: NDArray[Any], weights: NDArray[Any], device: torch.device) -> "Taps":
        spread = np.broadcast_to(weights, rows.shape)
        return cls(to_device(rows.astype(np.int32), device), to_device(spread.astype(np.float32), device))

    def __call__(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        starts = torch.arange(0, count * channels * height, height, dtype=torch.int32, device=images.device)
        mixed = functional.embedding_bag(
            (starts[:, None, None] + self.rows).flatten(0, 1),
            images.float().contiguous().view(-1, width),
            per_sample_weights=self.weights.repeat(count * channels, 1),
            mode="sum",
        )
        return mixed.view(count, channels, -1, width)


def gaussian(images: Tensor, sigma: float, radius: int | None = None, mode: str = "edge") -> Tensor:
    """A Gaussian blur that reaches 4σ by default, as scikit-image's does. `mode` is `numpy.pad`'s."""
    radius = int(4 * sigma + 0.5) if radius is None else radius
    down, across = (gaussian_taps(side, sigma, radius, mode, images.device) for side in images.shape[2:])
    return down(across(images.float().mT).mT)


@lru_cache(maxsize=64)
def gaussian_taps(side: int, sigma: float, radius: int, mode: str, device: torch.device) -> Taps:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = np.pad(np.arange(side), radius, mode)  # type: ignore[call-overload]
    return Taps.of(
        padded[np.arange(side)[:, None] + np.arange(len(weights))], weights / weights.sum(), device
    )


@lru_cache(maxsize=256)
def zoom_taps(side: int, factor: float, trim: str | None, device: torch.device) -> Taps:
    """Enlarge the middle as `scipy.ndimage.zoom` does. Spare rows are trimmed at the `end` or `both`."""
    kept = int(np.ceil(side / factor))
    length = round(kept * factor)
    places = np.arange(length) * ((kept - 1) / max(length - 1, 1))
    if trim:
        places = places[(length - side) // 2 if trim == "both" else 0 :][:side]
    rows = np.minimum(places.astype(int)[:, None] + (0, 1), kept - 1) + (side - kept) // 2
    weights = np.stack([1 - places % 1, places % 1], axis=1)
    weights[places > kept - 1] = 0  # where rounding puts the last row past the edge, SciPy makes it black
    return Taps.of(rows, weights, device)


@lru_cache(maxsize=64)
def block_taps(side: int, count: int, enlarge: Image.Resampling, device: torch.device) -> tuple[Taps, Tensor]:
    """Pillow's geometry, read off test patterns: the means of `count` blocks, and each row's block."""
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    matrix = np.asarray(identity.resize((side, count), Image.Resampling.BOX))
    rows = np.argsort(-matrix, kind="stable")[:, : (matrix > 0).sum(1).max()]
    owners = Image.fromarray(np.arange(count, dtype=np.float32)[:, None]).resize((1, side), enlarge)
    means = Taps.of(rows, np.take_along_axis(matrix, rows, 1), device)
    return means, to_device(np.asarray(owners).ravel().astype(np.int64), device)
