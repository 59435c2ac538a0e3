"""Faults of a camera: in dermoscopy, fundus photography and endoscopy.

Those of light take the image to be sRGB, and clip as a sensor does. Blurs, resolution and rotation act on
the stored values and clip nothing, so they serve other modalities too.
"""

import math

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault
from robustbench_med.corruptions.acquisition.physics.chance import draw_between, draw_pixel_noise, draw_sign
from robustbench_med.corruptions.acquisition.physics.geometry import from_centre, move, shorter_side
from robustbench_med.corruptions.acquisition.physics.light import to_linear_light, to_srgb
from robustbench_med.corruptions.acquisition.physics.optics import coarsen, disc_blur, line_blur, wide_blur
from robustbench_med.corruptions.acquisition.physics.photons import with_photon_noise
from robustbench_med.corruptions.processing.arithmetic import widen

_MOST_STOPS = 16  # the whole range of a 16-bit sensor
_VEIL_SIGMA = 0.25  # of the shorter side


@fault("camera/underexposure", "stops", [0.5, 1, 1.5, 2, 3], highest=_MOST_STOPS)
def underexposure(images: Tensor, stops: float, draws: PerImageRandom) -> Tensor:
    """Too little light: each stop halves it."""
    return to_srgb(to_linear_light(images) * 2**-stops)


@fault("camera/overexposure", "stops", [0.25, 0.5, 0.75, 1, 1.5], highest=_MOST_STOPS)
def overexposure(images: Tensor, stops: float, draws: PerImageRandom) -> Tensor:
    """Too much light: each stop doubles it, and the highlights burn out."""
    return to_srgb(to_linear_light(images) * 2**stops)


@fault(
    "camera/white_balance",
    "stops between red and blue",
    [0.2, 0.4, 0.7, 1, 1.5],
    highest=_MOST_STOPS,
    needs_colour=True,
)
def white_balance(images: Tensor, stops: float, draws: PerImageRandom) -> Tensor:
    """A warm or a cold cast, as from the wrong white balance.

    Args:
        stops: by which red gains on blue, or blue on red. Each takes half, and green stays.
    """
    stops_of_channels = torch.linspace(stops / 2, -stops / 2, 3, device=images.device)[:, None, None]
    gains = torch.exp(draw_sign(draws) * stops_of_channels * math.log(2))
    return to_srgb(to_linear_light(images) * gains)


@fault("camera/defocus", "% of the side", [0.25, 0.5, 1, 2, 3], highest=50)
def defocus(images: Tensor, radius: float, draws: PerImageRandom) -> Tensor:
    """Out of focus: each point spreads over a disc of that radius.

    Args:
        radius: in per cent of the shorter side.
    """
    return disc_blur(images, radius / 100 * shorter_side(images))


@fault("camera/shake", "% of the side", [1, 2, 3, 5, 8], highest=100)
def shake(images: Tensor, length: float, draws: PerImageRandom) -> Tensor:
    """Movement during the exposure: each point spreads along a line of that length.

    Args:
        length: in per cent of the shorter side. The line's direction is drawn.
    """
    return line_blur(images, length / 100 * shorter_side(images), draw_between(0, math.pi, draws))


@fault("camera/sensor_noise", "% at white", [3, 6, 10, 16, 25], highest=100)
def sensor_noise(images: Tensor, deviation: float, draws: PerImageRandom) -> Tensor:
    """Photon noise, as from a small sensor or a high ISO.

    Args:
        deviation: of a white pixel's linear light, in per cent. That pixel catches (100/deviation)² photons.
    """
    light = to_linear_light(images).clamp_(min=0)
    return to_srgb(with_photon_noise(light, (deviation / 100) ** 2, draw_pixel_noise(images, draws)))


@fault("camera/vignetting", "stops at the corner", [0.5, 1, 2, 4, 6], highest=_MOST_STOPS)
def vignetting(images: Tensor, stops: float, draws: PerImageRandom) -> Tensor:
    """Light that falls off towards the corners.

    Args:
        stops: lost at a corner. The loss grows with the square of the distance from the centre.
    """
    down, right = from_centre(images)
    squared_distances = down * down + right * right
    stops_lost = stops * squared_distances / squared_distances[0, 0].clamp(min=1e-9)
    return to_srgb(to_linear_light(images) * torch.exp(stops_lost * -math.log(2)))


@fault("camera/haze", "of the light", [0.05, 0.1, 0.2, 0.35, 0.5], highest=1)
def haze(images: Tensor, share: float, draws: PerImageRandom) -> Tensor:
    """A milky veil, as from a cataract or a dirty lens.

    Args:
        share: of the light that is scattered into the veil, which is a wide blur of it without its colour.
    """
    light = to_linear_light(images)
    brightness = widen(light).mean(1, keepdim=True)
    veil = wide_blur(brightness, _VEIL_SIGMA * shorter_side(images))
    return to_srgb(light * (1 - share) + veil * share)


@fault("camera/resolution", "times coarser", [2, 3, 4, 6, 10], harmless=1, highest=1000)
def resolution(images: Tensor, factor: float, draws: PerImageRandom) -> Tensor:
    """Larger pixels: the image is averaged down, and enlarged again.

    Args:
        factor: how many of the file's pixels a coarse pixel is wide.
    """
    coarse = coarsen(images, factor)
    if factor >= 2:
        return coarse
    # Resampling onto any other grid blurs, even at a factor of 1.001. Fading it in leaves out that jump.
    return images + (coarse - images) * (factor - 1)


def _turn_masks(masks: Tensor, degrees: float, draws: PerImageRandom) -> Tensor:
    """Turn uint8 N×1×H×W masks as `rotation` turns their images."""
    return move(masks.float(), degrees * draw_sign(draws), interpolation="nearest").to(masks.dtype)


@fault("camera/rotation", "degrees", [2, 5, 10, 20, 45], highest=180, move_mask=_turn_masks)
def rotation(images: Tensor, degrees: float, draws: PerImageRandom) -> Tensor:
    """A turned camera or patient, clockwise or anticlockwise. A mask turns too."""
    return move(images, degrees * draw_sign(draws))
