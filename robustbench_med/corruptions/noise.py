"""Sensor noise."""

from functools import lru_cache

import numpy as np
import torch
from scipy.special import pdtr
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.arithmetic import look_up, truncate
from robustbench_med.corruptions.registry import corruption

_QUANTILES = 4096


@corruption([0.08, 0.12, 0.18, 0.26, 0.38])
def gaussian_noise(images: Tensor, sigma: float, randomness: PerImageRandom) -> Tensor:
    """Additive normal noise."""
    return truncate(_add_normal(images, sigma, randomness))


def gaussian_sweep(images: Tensor, sigma: float, randomness: PerImageRandom) -> Tensor:
    """Additive normal noise of any σ. It rounds, since truncating would darken the image at a small σ."""
    return truncate(_add_normal(images, sigma, randomness).round_())


def _add_normal(images: Tensor, sigma: float, randomness: PerImageRandom) -> Tensor:
    return randomness.normal(*images.shape[1:]).mul_(255 * sigma).add_(images)


@corruption([60, 25, 12, 5, 3])
def shot_noise(images: Tensor, photons: float, randomness: PerImageRandom) -> Tensor:
    """Poisson noise, as from too few photons."""
    index = randomness.uniform(*images.shape[1:]).mul_(_QUANTILES).int().add_(images.int(), alpha=_QUANTILES)
    return look_up(_poisson_table(photons, images.device), index)


@corruption([0.03, 0.06, 0.09, 0.17, 0.27])
def impulse_noise(images: Tensor, share: float, randomness: PerImageRandom) -> Tensor:
    """Salt and pepper, in each channel apart."""
    chance = randomness.uniform(*images.shape[1:])
    hit, salt = (chance < share).view(torch.uint8), (chance < share / 2).view(torch.uint8)
    return hit.sub_(1).bitwise_and_(images).sub_(salt)  # 0 − 1 is 255 in uint8


@corruption([0.15, 0.2, 0.35, 0.45, 0.6])
def speckle_noise(images: Tensor, sigma: float, randomness: PerImageRandom) -> Tensor:
    """Multiplicative normal noise."""
    return truncate(randomness.normal(*images.shape[1:]).mul_(sigma).add_(1).mul_(images))


@lru_cache(maxsize=16)
def _poisson_table(photons: float, device: torch.device) -> Tensor:
    """The noisy grey level for each clean level and quantile, with `photons` expected at white."""
    counts = np.arange(np.ceil(photons))
    quantiles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    drawn = np.stack([pdtr(counts, photons * level / 255).searchsorted(quantiles) for level in range(256)])
    return to_device((np.minimum(drawn / photons, 1) * 255).astype(np.uint8).ravel(), device)
