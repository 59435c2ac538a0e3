"""Blurs. Their sizes are in pixels, and meant for images of 224."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from robustbench_med.corruptions.arithmetic import Floats, correlate, truncate
from robustbench_med.corruptions.draws import Draws
from robustbench_med.corruptions.registry import corruption


@corruption([(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)])
def defocus_blur(images: Tensor, level: tuple[float, float], draws: Draws) -> Tensor:
    """An out-of-focus lens: a disc with a soft edge."""
    radius, softness = level
    # The published kernel is softened within its own square, so from radius 8 it sums to a little over 1.
    half, reach = (8, 1) if radius <= 8 else (int(radius), 2)
    y, x = np.ogrid[-half : half + 1, -half : half + 1]
    disc = x**2 + y**2 <= radius**2
    kernel = ndimage.gaussian_filter(disc / disc.sum(), softness, mode="mirror", radius=reach)
    return truncate(correlate(images, kernel[None], "reflect"))


@corruption([(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)])
def motion_blur(images: Tensor, level: tuple[int, float], draws: Draws) -> Tensor:
    """A fading streak, within 45° of the horizontal."""
    angles = [rng.uniform(-45, 45) for rng in draws.generators()]
    kernels = np.stack([_streak(*level, angle, *images.shape[2:]) for angle in angles])
    return truncate(correlate(images, kernels, "edge"))


def _streak(radius: int, sigma: float, degrees: float, height: int, width: int) -> Floats:
    """Half a Gaussian along a ray. As published, the weight of steps that outrun the image is lost."""
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-(steps**2) / (2 * sigma**2))
    down, right = (np.ceil(steps * f(np.deg2rad(degrees)) - 0.5).astype(int) for f in (np.sin, np.cos))
    kernel = np.zeros((4 * radius + 1, 4 * radius + 1))
    inside = (abs(down) < height) & (abs(right) < width)
    np.add.at(kernel, (down + 2 * radius, right + 2 * radius), inside * weights / weights.sum())
    return kernel
