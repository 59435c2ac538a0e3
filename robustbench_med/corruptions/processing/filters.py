"""Two-dimensional filters over N×C×H×W, with the borders of the libraries that the references use.

A `mode` is `numpy.pad`'s: `edge` repeats the last pixel, and `reflect` mirrors about it.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor

from robustbench_med.compute.devices import to_device, widest_float
from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.corruptions.processing.arithmetic import widen


def defocus(images: Tensor, radius: float, softness: float) -> Tensor:
    """The mean over a disc with a soft edge, as floats.

    Args:
        images: N×C×H×W.
        radius: the disc's, in pixels.
        softness: the σ of the Gaussian that softens its edge, in pixels.
    """
    height, width = images.shape[2:]
    spectrum, reach = _disc_spectrum(radius, softness, height, width, images.device)
    return _correlate(images, spectrum, reach, "reflect")


@lru_cache(maxsize=8)
def _disc_spectrum(
    radius: float, softness: float, height: int, width: int, device: torch.device
) -> tuple[Tensor, int]:
    """The disc's spectrum for images of this size, and how many pixels its kernel reaches."""
    # The published kernel is softened within its own square, so from radius 8 it sums to a little over 1.
    reach, softening_reach = (8, 1) if radius <= 8 else (int(radius), 2)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = x**2 + y**2 <= radius**2
    kernel = ndimage.gaussian_filter(disc / disc.sum(), softness, mode="mirror", radius=softening_reach)
    return _spectrum(kernel[None], (height, width), device), reach


def streak(images: Tensor, radius: int, sigma: float, degrees: Sequence[float]) -> Tensor:
    """Motion blur, as floats: the mean along a ray from each pixel, weighted by half a Gaussian.

    As published, the weight of steps that outrun the image is lost.

    Args:
        images: N×C×H×W.
        radius: half the ray's length, in pixels.
        sigma: the Gaussian's, in pixels.
        degrees: each image's direction, clockwise from the right.
    """
    height, width = images.shape[2:]
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    angles = np.deg2rad(degrees)[:, None]
    down = np.ceil(steps * np.sin(angles) - 0.5).astype(np.int64)
    right = np.ceil(steps * np.cos(angles) - 0.5).astype(np.int64)
    inside = (abs(down) < height) & (abs(right) < width)
    add_up = sum_of_shifts if images.device.type == "cpu" else sum_of_shifts_by_fft
    return add_up(images, down, right, inside * weights / weights.sum())


def sum_of_shifts(images: Tensor, down: Indices, right: Indices, weights: Floats) -> Tensor:
    """Σ weight × the pixel at (down, right) from each pixel. The three arrays are N×steps."""
    height, width = images.shape[2:]
    above, left = -int(down.min()), -int(right.min())
    padded = _pad(images, 2, above, int(down.max()), "edge")
    padded = _pad(padded, 3, left, int(right.max()), "edge").float()
    tops, lefts = (down + above).tolist(), (right + left).tolist()
    totals = torch.zeros(images.shape, dtype=torch.float32)
    for index, (total, image) in enumerate(zip(totals, padded, strict=True)):
        for y, x, weight in zip(tops[index], lefts[index], weights[index].tolist(), strict=True):
            total.add_(image[:, y : y + height, x : x + width], alpha=weight)
    return totals


def sum_of_shifts_by_fft(images: Tensor, down: Indices, right: Indices, weights: Floats) -> Tensor:
    """`sum_of_shifts` in a few calls for the whole batch, which suits a GPU."""
    reach = down.shape[1] - 1
    kernels = np.zeros((len(images), 2 * reach + 1, 2 * reach + 1))
    np.add.at(kernels, (np.arange(len(images))[:, None], down + reach, right + reach), weights)
    return _correlate(images, _spectrum(kernels, images.shape[2:], images.device), reach, "edge")


def _fft_size(sides: Sequence[int], reach: int) -> list[int]:
    """A size that is quick to transform, and leaves room for a kernel's reach around the image."""
    return [next_fast_len(side + 2 * reach, real=True) for side in sides]


def _spectrum(kernels: Floats, sides: Sequence[int], device: torch.device) -> Tensor:
    """What `_correlate` multiplies by, for square kernels: one for all images, or one for each."""
    weights = to_device(torch.from_numpy(kernels).to(widest_float(device)).numpy(), device)
    spectrum: Tensor = torch.fft.rfft2(weights[:, None], s=_fft_size(sides, kernels.shape[1] // 2))
    return spectrum.conj_physical()


def _correlate(images: Tensor, spectrum: Tensor, reach: int, mode: str) -> Tensor:
    """Filter by the Fourier transform, with a kernel that reaches so many pixels from its centre."""
    height, width = images.shape[2:]
    size = _fft_size((height, width), reach)
    for axis, total in zip((2, 3), size, strict=True):
        images = _pad(images, axis, reach, total - images.shape[axis] - reach, mode)
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(widen(images)).mul_(spectrum), s=size)
    return filtered[:, :, :height, :width]


def _pad(images: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Unlike torch's padding, this can reflect by more than the image's size."""
    first, last = _border(images.shape[axis], before, after, mode, images.device)
    return torch.cat([images.index_select(axis, first), images, images.index_select(axis, last)], axis)


@lru_cache(maxsize=256)
def _border(size: int, before: int, after: int, mode: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows or columns that padding repeats before an axis, and after it."""
    index = to_device(np.pad(np.arange(size), (before, after), mode), device)  # type: ignore[call-overload]
    return index[:before], index[before + size :]
