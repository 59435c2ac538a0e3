"""Faults of a camera: in dermoscopy, fundus photography and endoscopy."""

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault


def to_linear_light(images: Tensor) -> Tensor:
    """Undo sRGB's curve."""
    return torch.where(images <= 0.04045, images / 12.92, ((images.clamp(min=0) + 0.055) / 1.055) ** 2.4)


def to_srgb(light: Tensor) -> Tensor:
    """Clip linear light as a sensor does, and apply sRGB's curve."""
    light = light.clamp(0, 1)
    return torch.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


@fault("camera/underexposure", "stops", [0.5, 1, 1.5, 2, 3])
def underexposure(images: Tensor, stops: float, draws: PerImageRandom) -> Tensor:
    """Too little light: each stop halves it."""
    return to_srgb(to_linear_light(images) * 2**-stops)
