"""The kinds of random number that several faults draw for each image."""

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom


def draw_sign(draws: PerImageRandom) -> Tensor:
    """−1 or 1 for each image, as N×1×1×1."""
    return torch.where(draws.uniform(1, 1, 1) < 0.5, -1.0, 1.0)


def draw_between(low: float, high: float, draws: PerImageRandom) -> Tensor:
    """A uniform number in [low, high) for each image, as N×1×1×1."""
    return draws.uniform(1, 1, 1) * (high - low) + low


def draw_pixel_noise(images: Tensor, draws: PerImageRandom) -> Tensor:
    """Standard normal noise in the shape of N×C×H×W images.

    Each channel has its own, but a grey image that is stored in three equal channels stays grey.
    """
    noise = draws.normal(*images.shape[1:])
    if images.shape[1] == 1:
        return noise
    is_grey = (images - images[:, :1]).abs_().amax((1, 2, 3), keepdim=True) == 0
    return torch.where(is_grey, noise[:, :1], noise)
