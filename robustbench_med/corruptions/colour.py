"""Changes of exposure and colour."""

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.pixels import luminance
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.arithmetic import look_up, truncate
from robustbench_med.corruptions.registry import corruption


@corruption([0.1, 0.2, 0.3, 0.4, 0.5])
def brightness(images: Tensor, rise: float, randomness: PerImageRandom) -> Tensor:
    """Raises HSV's value."""
    # Hue and saturation stay, so the channels scale alike. Black turns grey: give it a trace of white.
    pixels = images.float().clamp_(min=1e-9)
    value = pixels.amax(1, keepdim=True)
    return truncate(pixels.mul_((value + 255 * rise).clamp_(max=255).div_(value)))


@corruption([0.4, 0.3, 0.2, 0.1, 0.05])
def contrast(images: Tensor, factor: float, randomness: PerImageRandom) -> Tensor:
    """Pulls each channel towards its mean."""
    return truncate(images.float().mul_(factor).add_(_means(images) * (1 - factor)))


@corruption([(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)])
def saturate(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """Scales HSV's saturation: down at severities 1 and 2, up from 3."""
    factor, offset = level
    pixels = images.float()
    value = pixels.amax(1, keepdim=True)
    below = torch.sub(value, pixels, out=pixels)
    chroma = below.amax(1, keepdim=True)
    new_chroma = torch.minimum(chroma * factor + value * offset, value)
    below[:, 1:] += chroma == 0  # HSV gives grey the hue of red
    return truncate(below.mul_(new_chroma.div_(chroma.clamp_(min=1))).neg_().add_(value))


def raise_saturation(images: Tensor, offset: float, randomness: PerImageRandom) -> Tensor:
    """Adds to HSV's saturation."""
    return saturate(images, (1, offset), randomness)


def scale_brightness(images: Tensor, factor: float, randomness: PerImageRandom) -> Tensor:
    """Multiplies every channel."""
    return truncate(images.float().mul_(factor))


def scale_contrast(images: Tensor, factor: float, randomness: PerImageRandom) -> Tensor:
    """Scales each channel's distance from the mean grey."""
    grey = _means(luminance(images)).add_(0.5).floor_()
    return truncate(images.float().mul_(factor).add_(grey * (1 - factor)))


def gamma(images: Tensor, exponent: float, randomness: PerImageRandom) -> Tensor:
    """Gamma correction."""
    table = (255.999 * (np.arange(256) / 255) ** exponent).astype(np.uint8)
    return look_up(to_device(table, images.device), images.int())


def _means(images: Tensor) -> Tensor:
    totals = images.sum(3, keepdim=True, dtype=torch.int32).sum(2, keepdim=True)
    return totals / (images.shape[2] * images.shape[3])
