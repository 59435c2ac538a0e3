"""Between a photograph's sRGB values and the linear light that reached the sensor (IEC 61966-2-1)."""

import torch
from torch import Tensor


def to_linear_light(images: Tensor) -> Tensor:
    """Undo sRGB's curve.

    Example:
        >>> to_linear_light(torch.tensor([0.0, 0.5, 1.0]))
        tensor([0.0000, 0.2140, 1.0000])
    """
    curved = _raise_to(images.clamp(min=0.04045).add_(0.055).div_(1.055), 2.4)
    return torch.where(images <= 0.04045, images / 12.92, curved)


def to_srgb(light: Tensor) -> Tensor:
    """Clip linear light as a sensor does, and apply sRGB's curve."""
    light = light.clamp(0, 1)
    curved = _raise_to(light.clamp(min=0.0031308), 1 / 2.4).mul_(1.055).sub_(0.055)
    return torch.where(light <= 0.0031308, light * 12.92, curved)


def _raise_to(values: Tensor, exponent: float) -> Tensor:
    """A power of positive values, in place. The last bit of `pow` depends on a value's place in the batch."""
    return values.log_().mul_(exponent).exp_()
