"""Linear filters and resampling over N×C×H×W, with the borders of the libraries that the references use.

A `mode` is `numpy.pad`'s: `edge` repeats the last pixel, `reflect` mirrors about it, `symmetric` beyond it.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from robustbench_med.corruptions.arithmetic import widen
from robustbench_med.devices import to_device

Floats = NDArray[np.float64]


def pad(images: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Unlike torch's padding, this can reflect by more than the image's size."""
    first, last = _border(images.shape[axis], before, after, mode, images.device)
    return torch.cat([images.index_select(axis, first), images, images.index_select(axis, last)], axis)


@lru_cache(maxsize=256)
def _border(size: int, before: int, after: int, mode: str, device: torch.device) -> tuple[Tensor, Tensor]:
    index = to_device(np.pad(np.arange(size), (before, after), mode), device)  # type: ignore[call-overload]
    return index[:before], index[before + size :]


def correlate(images: Tensor, kernels: Floats, origin: tuple[int, int], mode: str) -> Tensor:
    """Filter by FFT with one kernel, 1×h×w, or one per image. `origin` is the kernel's place for a pixel."""
    height, width = images.shape[2:]
    size = [
        next_fast_len(n + k - 1, real=True) for n, k in zip((height, width), kernels.shape[1:], strict=True)
    ]
    for axis, before, total in zip((2, 3), origin, size, strict=True):
        images = pad(images, axis, before, total - images.shape[axis] - before, mode)
    padded = widen(images)
    weights = to_device(torch.from_numpy(kernels).to(padded.dtype).numpy(), images.device)
    spectrum = torch.fft.rfft2(padded).mul_(torch.fft.rfft2(weights[:, None], s=size).conj())
    filtered: Tensor = torch.fft.irfft2(spectrum, s=size)
    return filtered[:, :, :height, :width]


def gaussian(images: Tensor, sigma: float, radius: int | None = None, mode: str = "edge") -> Tensor:
    """A Gaussian blur that reaches 4σ by default, as scikit-image's does."""
    radius = int(4 * sigma + 0.5) if radius is None else radius
    return gaussian_along(gaussian_along(images, 3, sigma, radius, mode), 2, sigma, radius, mode)


def gaussian_along(images: Tensor, axis: int, sigma: float, radius: int, mode: str) -> Tensor:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights /= weights.sum()
    padded, size = widen(pad(images, axis, radius, radius, mode)), images.shape[axis]
    total: Tensor = padded.narrow(axis, 0, size) * weights[0]
    for shift, weight in enumerate(weights[1:].tolist(), 1):
        total.add_(padded.narrow(axis, shift, size), alpha=weight)
    return total


def streak(images: Tensor, radius: int, sigma: float, degrees: Sequence[float]) -> Tensor:
    """Half a Gaussian along a ray, at each image's own angle.

    As published, the weight of steps that outrun the image is lost.
    """
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    angles = np.deg2rad(degrees)[:, None]
    down, right = (np.ceil(steps * part(angles) - 0.5).astype(int) for part in (np.sin, np.cos))
    inside = (abs(down) < images.shape[2]) & (abs(right) < images.shape[3])
    up, left = -int(down.min()), -int(right.min())
    kernels = np.zeros((len(images), down.max() + up + 1, right.max() + left + 1))
    places = np.arange(len(images))[:, None], down + up, right + left
    np.add.at(kernels, places, inside * weights / weights.sum())
    return correlate(images, kernels, (up, left), "edge")


def zoom(images: Tensor, factor: float) -> Tensor:
    """Enlarge the centre of float images, as `scipy.ndimage.zoom` does, to their size or a little more."""
    size = []
    for axis in (2, 3):
        kept = int(np.ceil(images.shape[axis] / factor))
        images = images.narrow(axis, (images.shape[axis] - kept) // 2, kept)
        size.append(round(kept * factor))
    zoomed: Tensor = functional.interpolate(images, size, mode="bilinear", align_corners=True)
    for axis in (2, 3):
        last, source = zoomed.shape[axis] - 1, images.shape[axis] - 1
        if last and last * (source / last) > source:  # SciPy rounds past the edge here, and gives black
            zoomed.select(axis, last).zero_()
    return zoomed
