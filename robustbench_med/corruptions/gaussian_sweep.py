"""The Gaussian sweep of `--sigma`, whose severity is the standard deviation of its noise."""

from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.imagenet_c.noise import with_normal_noise
from robustbench_med.corruptions.processing.arithmetic import truncate


def gaussian_sweep(images: Tensor, sigma: float, randomness: PerImageRandom) -> Tensor:
    """Additive normal noise of any σ. It rounds, since truncating would darken the image at a small σ.

    Args:
        sigma: the noise's standard deviation, as a share of the range from black to white.
    """
    return truncate(with_normal_noise(images, sigma, randomness).round_())
