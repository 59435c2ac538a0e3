"""Faults of a radiograph, in which dense tissue is bright.

A file does not say how much radiation each grey stands for. We take grey to be linear in attenuation, with
black receiving 32 times the radiation of white.
"""

import math

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault
from robustbench_med.corruptions.acquisition.physics.chance import draw_between, draw_sign
from robustbench_med.corruptions.acquisition.physics.geometry import from_centre, shorter_side
from robustbench_med.corruptions.acquisition.physics.optics import wide_blur
from robustbench_med.corruptions.acquisition.physics.photons import measured_attenuation

_LATITUDE = math.log(32)  # the attenuation from black to white
_SCATTER_SIGMA = 0.15  # of the shorter side
_GRID_PERIOD = 0.02  # of the shorter side
_LEAST_GRID_PERIOD = 3  # pixels, so that a small image can hold the lines


@fault("xray/quantum_noise", "% at mid-grey", [2, 4, 8, 14, 22], highest=100)
def quantum_noise(images: Tensor, deviation: float, draws: PerImageRandom) -> Tensor:
    """The mottle of a low dose, which is worst in dense areas.

    Args:
        deviation: of the radiation that reaches a mid-grey pixel, in per cent.
    """
    attenuation = _attenuation(images)
    measured = measured_attenuation(attenuation, (deviation / 100) ** 2, draws.normal(1, *images.shape[2:]))
    return images + (measured - attenuation) / _LATITUDE


@fault("xray/scatter", "of the signal", [0.03, 0.08, 0.15, 0.3, 0.5], highest=1)
def scatter(images: Tensor, share: float, draws: PerImageRandom) -> Tensor:
    """Scattered radiation, as without a grid, which washes out the contrast of dense areas.

    Args:
        share: of the detected radiation that is scatter: a wide blur of the transmitted radiation. The total
            stays the same, as under automatic exposure control.
    """
    transmitted = torch.exp(-_attenuation(images))
    scattered = wide_blur(transmitted, _SCATTER_SIGMA * shorter_side(images))
    return _with_gain(images, (1 - share) + share * scattered / transmitted)


@fault("xray/grid", "of the signal", [0.05, 0.1, 0.2, 0.35, 0.5], highest=1)
def grid(images: Tensor, share: float, draws: PerImageRandom) -> Tensor:
    """The lines of an anti-scatter grid that stands still, upright or level.

    Args:
        share: of the radiation that is lost in the middle of a line. The total stays the same.
    """
    down, right = from_centre(images)
    across_lines = torch.where(draw_sign(draws) > 0, right, down)
    period = max(_GRID_PERIOD * shorter_side(images), _LEAST_GRID_PERIOD)
    phases = across_lines * (2 * math.pi / period) + draw_between(0, 2 * math.pi, draws)
    lost = share * (1 + phases.cos()) / 2
    return _with_gain(images, (1 - lost) / (1 - share / 2))


@fault("xray/window", "% of the window", [4, 8, 12, 20, 30], highest=100)
def window(images: Tensor, shift: float, draws: PerImageRandom) -> Tensor:
    """A window whose centre is too high or too low.

    Args:
        shift: of the centre, in per cent of the window's width. What the file holds beyond the window comes
            into view.
    """
    return images + draw_sign(draws) * (shift / 100)


def _attenuation(images: Tensor) -> Tensor:
    """−ln of the radiation that reached each pixel, over that at mid-grey.

    Values more than a window's width outside the window are padding or labels, and count as that far out.
    """
    return (images.clamp(-1, 2) - 0.5) * _LATITUDE


def _with_gain(images: Tensor, gain: Tensor) -> Tensor:
    """The images, had each pixel received `gain` times the radiation."""
    return images - gain.clamp(min=1e-6).log() / _LATITUDE
