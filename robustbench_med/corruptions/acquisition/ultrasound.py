"""Faults of a B-mode ultrasound image, whose probe is at the top.

As in usaugment, a loss scales the displayed grey: 6 dB halve it. A file does not say how its scanner
compressed the echoes, so these are not decibels of the echo itself.
"""

import math

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault
from robustbench_med.corruptions.acquisition.physics.chance import draw_between
from robustbench_med.corruptions.acquisition.physics.geometry import from_centre, shorter_side

_MOST_DECIBELS = 100
_SHADOW_SIGMA = 0.1  # of the shorter side
_SHADOW_ONSET = 0.1  # of the shorter side: the depth over which a shadow reaches its full darkness


@fault("ultrasound/attenuation", "dB at the bottom", [2, 4, 8, 14, 24], highest=_MOST_DECIBELS)
def attenuation(images: Tensor, decibels: float, draws: PerImageRandom) -> Tensor:
    """Echoes that fade with depth, as in fat or with too little depth gain.

    Args:
        decibels: lost in the bottom row. The loss grows evenly from none in the top row.
    """
    losses = torch.linspace(0, decibels, images.shape[2], device=images.device)[:, None]
    return images * torch.exp(losses * (-math.log(10) / 20))


@fault("ultrasound/shadow", "dB in the shadow", [1.5, 3, 6, 12, 24], highest=_MOST_DECIBELS)
def shadow(images: Tensor, decibels: float, draws: PerImageRandom) -> Tensor:
    """A soft dark band below a point, as behind a rib, a stone or gas.

    Args:
        decibels: lost along the band's middle. The point is drawn from the middle half of the width, at 10%
            to 50% of the depth.
    """
    height, width = images.shape[2:]
    down, right = from_centre(images)
    beside = (right - width * draw_between(-0.25, 0.25, draws)) / (_SHADOW_SIGMA * shorter_side(images))
    below = (down - height * draw_between(-0.4, 0, draws)) / (_SHADOW_ONSET * shorter_side(images))
    onset = (1 - torch.cos(math.pi * below.clamp(0, 1))) / 2
    darkness = onset * torch.exp(-0.5 * beside * beside)  # from 0 outside the shadow to 1 in its middle
    share_lost = 1 - math.pow(10, -decibels / 20)
    return images * (1 - share_lost * darkness)
