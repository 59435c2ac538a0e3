"""Blurs. Their sizes are in pixels, and meant for images of 224."""

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.arithmetic import truncate
from robustbench_med.corruptions.filters import defocus, streak
from robustbench_med.corruptions.registry import corruption
from robustbench_med.corruptions.separable import gaussian, zoom_taps


@corruption([(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)])
def defocus_blur(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """An out-of-focus lens: a disc with a soft edge."""
    return truncate(defocus(images, *level))


@corruption([(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)])
def motion_blur(images: Tensor, level: tuple[int, float], randomness: PerImageRandom) -> Tensor:
    """A fading streak, within 45° of the horizontal."""
    return truncate(streak(images, *level, [rng.uniform(-45, 45) for rng in randomness.generators()]))


@corruption([1, 2, 3, 4, 6])
def gaussian_blur(images: Tensor, sigma: float, randomness: PerImageRandom) -> Tensor:
    """A Gaussian filter."""
    return truncate(gaussian(images, sigma))


def windowed_gaussian_blur(images: Tensor, width: int, randomness: PerImageRandom) -> Tensor:
    """A Gaussian filter of a given width, with the σ that torchvision derives from it."""
    return truncate(gaussian(images, 0.15 * width + 0.35, width // 2, "reflect").add_(0.5))


@corruption([(1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03)])
def zoom_blur(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """The mean of ever closer views of the centre."""
    return _mean_of_zooms(images, level, "end")


def centred_zoom_blur(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """The mean of ever closer views of the centre, each trimmed on all sides."""
    return _mean_of_zooms(images, level, "both")


def _mean_of_zooms(images: Tensor, level: tuple[float, float], trim: str) -> Tensor:
    factors = np.arange(1, *level).tolist()  # as published: rounding lets 1.11 itself in
    total = images.float()
    columns = total.mT.contiguous()
    total *= 2  # the image, and its zoom by 1
    for factor in factors[1:]:
        down, across = (zoom_taps(side, factor, trim, images.device) for side in images.shape[2:])
        total += down(across(columns).mT)
    return truncate(total.div_(len(factors) + 1))


@corruption([(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)])
def glass_blur(images: Tensor, level: tuple[float, int, int], randomness: PerImageRandom) -> Tensor:
    """Frosted glass: blur, let pixels take their neighbours' places, and blur again."""
    sigma, reach, passes = level
    pixels = truncate(gaussian(images, sigma)).flatten(2)
    for _ in range(passes if min(images.shape[2:]) > 2 * reach else 0):
        sources = _glass_sources(*images.shape[2:], reach=reach, randomness=randomness)
        pixels = pixels.gather(2, sources[:, None].expand_as(pixels))
    return truncate(gaussian(pixels.view(images.shape), sigma))


def _glass_sources(height: int, width: int, *, reach: int, randomness: PerImageRandom) -> Tensor:
    """For each pixel, the one whose value it has after a pass.

    The published loop runs from the last pixel to the first, and its swap is really a copy. So a pixel that
    copies from a later one gets what that one copied: a chain, which pointer jumping follows to its end.
    """
    shifts = randomness.uniform(2, height - 2 * reach, width - 2 * reach).mul_(2 * reach).int().sub_(reach)
    offsets = shifts.new_zeros(len(shifts), height, width)
    inner = slice(reach + 1, height - reach + 1), slice(reach + 1, width - reach + 1)
    offsets[:, inner[0], inner[1]] = shifts[:, 0].add_(shifts[:, 1], alpha=width)
    offsets = offsets.flatten(1).long()
    places = torch.arange(height * width, device=offsets.device)
    ends = offsets.clamp(min=0).add_(places)
    # At most 27 draws in 64 point onwards, so a chain of over 32 links has a chance near 1e-12.
    for _ in range(5):
        ends = ends.gather(1, ends)
    return offsets.add_(places).gather(1, ends)
