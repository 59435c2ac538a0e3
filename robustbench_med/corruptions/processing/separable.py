"""Filters and resampling that work along one axis at a time.

Each output row is a weighted sum of a few input rows, which `embedding_bag` computes for a whole batch in one
call and in a fixed order. Columns are done as the rows of the transposed image.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device

Trim = Literal["end", "both"] | None  # where a magnified axis loses its spare rows


@dataclass(frozen=True)
class Taps:
    """A linear filter down the height of N×C×H×W images. Call it to apply it."""

    rows: Tensor  # outputs×taps: the input rows that each output row mixes
    weights: Tensor  # outputs×taps

    @classmethod
    def of(cls, rows: NDArray[Any], weights: NDArray[Any], device: torch.device) -> "Taps":
        """Put taps on a device. One row of weights serves all outputs."""
        weights = np.broadcast_to(weights, rows.shape)
        return cls(
            to_device(rows.astype(np.int32, order="C"), device), to_device(weights.astype(np.float32), device)
        )

    def __call__(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        # The rows of all images and channels are stacked into one table, in which each channel has a start.
        starts = torch.arange(0, count * channels * height, height, dtype=torch.int32, device=images.device)
        mixed = functional.embedding_bag(
            (starts[:, None, None] + self.rows).flatten(0, 1),
            contiguous_floats(images).view(-1, width),
            per_sample_weights=self.weights.repeat(count * channels, 1),
            mode="sum",
        )
        return mixed.view(count, channels, -1, width)


def contiguous_floats(images: Tensor) -> Tensor:
    """`images.float().contiguous()` for N×C×H×W images, but quicker on a CPU if they are transposed ones.

    torch copies a transposed tensor a value at a time. Its channel shuffle is a transposition too, and that
    moves whole blocks. So each plane poses as one pixel, whose channels are in a group for each stored row.

    Example:
        >>> contiguous_floats(torch.arange(6).view(1, 1, 2, 3).mT).tolist()
        [[[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]]]
    """
    images = images.float()
    if images.device.type != "cpu" or images.is_contiguous() or not images.mT.is_contiguous():
        return images.contiguous()
    count, channels, height, width = images.shape
    planes_as_pixels = images.mT.view(count, channels, 1, width * height).permute(0, 3, 1, 2)
    shuffled = functional.channel_shuffle(planes_as_pixels, groups=width)
    return shuffled.permute(0, 2, 3, 1).contiguous().view_as(images)


def gaussian(images: Tensor, sigma: float, radius: int | None = None, mode: str = "edge") -> Tensor:
    """A Gaussian blur, as float32.

    Args:
        images: N×C×H×W.
        sigma: its standard deviation, in pixels.
        radius: how far it reaches, in pixels. By default 4σ, as in scikit-image.
        mode: how the border is extended, as in `numpy.pad`.
    """
    radius = int(4 * sigma + 0.5) if radius is None else radius
    down, across = (gaussian_taps(side, sigma, radius, mode, images.device) for side in images.shape[2:])
    return down(across(images.float().mT).mT)


@lru_cache(maxsize=64)
def gaussian_taps(side: int, sigma: float, radius: int, mode: str, device: torch.device) -> Taps:
    """The taps of `gaussian` along an axis of `side` pixels."""
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = np.pad(np.arange(side), radius, mode)  # type: ignore[call-overload]
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(weights))
    return Taps.of(windows, weights / weights.sum(), device)


@lru_cache(maxsize=256)
def zoom_taps(side: int, factor: float, trim: Trim, device: torch.device) -> Taps:
    """Magnify the middle of an axis of `side` pixels by linear interpolation, as `ndimage.zoom` does.

    The result may have a few rows more than `side`, unless they are trimmed at the "end" or at "both" ends.
    """
    kept = int(np.ceil(side / factor))
    length = round(kept * factor)
    places = np.arange(length) * ((kept - 1) / max(length - 1, 1))  # of the output rows, among the kept ones
    if trim:
        first = (length - side) // 2 if trim == "both" else 0
        places = places[first:][:side]
    above_and_below = np.minimum(places.astype(int)[:, None] + (0, 1), kept - 1)
    rows = above_and_below + (side - kept) // 2
    weights = np.stack([1 - places % 1, places % 1], axis=1)
    weights[places > kept - 1] = 0  # where rounding puts the last row past the edge, SciPy makes it black
    return Taps.of(rows, weights, device)


@lru_cache(maxsize=64)
def block_taps(side: int, count: int, enlarge: Image.Resampling, device: torch.device) -> tuple[Taps, Tensor]:
    """How Pillow shrinks an axis of `side` pixels to `count` blocks, and enlarges it again.

    Both are read off test patterns that Pillow itself resizes.

    Returns:
        The taps that give each block's mean, and the block that each row is filled from.
    """
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    weights = np.asarray(identity.resize((side, count), Image.Resampling.BOX))  # blocks×rows
    longest_block = (weights > 0).sum(1).max()
    rows = np.argsort(-weights, kind="stable")[:, :longest_block]
    means = Taps.of(rows, np.take_along_axis(weights, rows, 1), device)

    block_numbers = Image.fromarray(np.arange(count, dtype=np.float32)[:, None])
    block_of_row = np.asarray(block_numbers.resize((1, side), enlarge)).ravel().astype(np.int64)
    return means, to_device(block_of_row, device)
