"""Blurs whose size is any real number of pixels. Each mirrors the image at its edges, and keeps a flat one.

A kernel drawn on the pixel grid would change in steps, and do nothing below half a pixel. So the disc and
the line are applied as their exact transfer functions, whose cost does not grow with their size either.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from robustbench_med.compute.devices import to_device, widest_float
from robustbench_med.core.arrays import Indices
from robustbench_med.corruptions.processing.arithmetic import widen
from robustbench_med.corruptions.processing.separable import Taps

_RINGING = 8  # pixels beyond a kernel's edge, within which its band-limited form dies away


def disc_blur(images: Tensor, radius: float) -> Tensor:
    """The mean of N×C×H×W images over a disc of `radius` pixels."""

    def transfer(down: Tensor, right: Tensor) -> Tensor:
        phase = (torch.hypot(down, right) * (2 * math.pi * radius)).clamp_(min=1e-9)
        gain: Tensor = 2 * torch.special.bessel_j1(phase) / phase
        return gain

    return _filter(images, transfer, radius)


def line_blur(images: Tensor, length: float, radians: Tensor) -> Tensor:
    """The mean of N×C×H×W images along a line that is centred on each pixel.

    Args:
        length: in pixels.
        radians: each image's direction, clockwise from the right, as N×1×1×1.
    """

    def transfer(down: Tensor, right: Tensor) -> Tensor:
        return torch.sinc(down * (length * radians.sin()) + right * (length * radians.cos()))

    return _filter(images, transfer, length / 2)


def wide_blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of N×C×H×W images, for a σ, in pixels, that is a good part of their side.

    Such a blur leaves only the first few terms of the cosine transform, so only those are computed.
    """
    (down, damped_down), (across, damped_across) = (
        _cosines(side, sigma, images.device) for side in images.shape[2:]
    )
    terms = down @ (widen(images) @ across.T)
    return (damped_down.T @ terms @ damped_across).float()


def coarsen(images: Tensor, factor: float) -> Tensor:
    """Average N×C×H×W images over pixels that are `factor` times as wide, and enlarge them bilinearly."""
    for _ in ("across", "down"):
        images = images.mT
        side = images.shape[2]
        average, enlarge = _coarse_taps(side, min(factor, side), images.device)
        images = enlarge(average(images))
    return images


def _filter(images: Tensor, transfer: Callable[[Tensor, Tensor], Tensor], reach: float) -> Tensor:
    """Multiply the images' spectrum by a real transfer function.

    Args:
        transfer: from the frequencies down (a column) and to the right (a row), in cycles a pixel, to gains.
        reach: how many pixels its kernel reaches from its centre.
    """
    height, width = images.shape[2:]
    margin = math.ceil(reach) + _RINGING
    size = [next_fast_len(side + 2 * margin, real=True) for side in (height, width)]
    rows, columns = (
        to_device(_mirrored(np.arange(padded_side) - margin, side), images.device)
        for padded_side, side in zip(size, (height, width), strict=True)
    )
    down = torch.fft.fftfreq(size[0], dtype=widest_float(images.device), device=images.device)
    right = torch.fft.rfftfreq(size[1], dtype=down.dtype, device=images.device)
    gains = transfer(down[:, None], right)

    def filtered(channel: Tensor) -> Tensor:
        padded = widen(channel.index_select(3, columns).index_select(2, rows))
        blurred: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded).mul_(gains), s=size)
        return blurred[:, :, margin : margin + height, margin : margin + width].float()

    # A channel at a time, as the transforms of a large photograph take gigabytes.
    return torch.cat([filtered(channel) for channel in images.split(1, dim=1)], dim=1)


def _mirrored(places: Indices, side: int) -> Indices:
    """The pixel that stands at each place of an axis that is mirrored at both ends, again and again."""
    places = places % (2 * side)
    return np.minimum(places, 2 * side - 1 - places)


def _cosines(side: int, sigma: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """The orthonormal cosines that outlast a Gaussian blur, terms×side, before the blur and after it."""
    count = min(side, math.ceil(1.6 * side / sigma))  # the next would keep 3 millionths of its height
    frequencies = widen(torch.arange(count, device=device))[:, None] * (math.pi / side)
    cosines = torch.cos(frequencies * (torch.arange(side, device=device) + 0.5))
    cosines /= cosines.norm(dim=1, keepdim=True)
    return cosines, cosines * torch.exp(-0.5 * (frequencies * sigma) ** 2)


@lru_cache(maxsize=64)
def _coarse_taps(side: int, factor: float, device: torch.device) -> tuple[Taps, Taps]:
    """The taps that average an axis over cells of `factor` pixels, and those that interpolate the cells."""
    # There is a cell beyond each end, in the mirrored image, so that every pixel lies between two centres.
    starts = np.arange(-1, math.ceil(side / factor) + 1)[:, None] * factor
    pixels = np.floor(starts).astype(np.int64) + np.arange(math.ceil(factor) + 1)
    overlaps = (np.minimum(pixels + 1, starts + factor) - np.maximum(pixels, starts)).clip(min=0)
    average = Taps.of(_mirrored(pixels, side), overlaps / factor, device)

    among_cells = (np.arange(side)[:, None] + 0.5) / factor + 0.5
    neighbours = np.floor(among_cells) + np.arange(2)
    return average, Taps.of(neighbours, 1 - abs(among_cells - neighbours), device)
