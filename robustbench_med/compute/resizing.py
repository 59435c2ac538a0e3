"""Pillow's bicubic resizing of 8-bit images, to the last bit, as batched code for a GPU.

torch's own resizing rounds otherwise. With it, an image that a fault has hardly touched would differ from the
clean one, which Pillow has resized.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from robustbench_med.compute.devices import to_device

_ONE = 2**22  # Pillow's weights are whole multiples of one in this


def resize_as_pillow(images: Tensor, height: int, width: int) -> Tensor:
    """Resize uint8 N×C×H×W images on their device, which must have float64.

    One axis is resized and rounded to 8 bits, and then the other. Every sum is of whole numbers that float64
    holds exactly, so each device gives the same.
    """
    if _takes_width_first(images.shape[2], images.shape[3], height, width):
        return _resize_last_axis(_resize_last_axis(images, width).mT, height).mT.contiguous()
    return _resize_last_axis(_resize_last_axis(images.mT, height).mT, width).contiguous()


def _resize_last_axis(images: Tensor, side: int) -> Tensor:
    if images.shape[-1] == side:
        return images
    sums = images.double() @ to_device(_weights(images.shape[-1], side), images.device)
    return sums.div_(_ONE).add_(0.5).floor_().clamp_(0, 255).byte()


@lru_cache(maxsize=4096)
def _takes_width_first(old_height: int, old_width: int, height: int, width: int) -> bool:
    """Whether Pillow resizes the width first. Its versions differ on tall images, so those are tried."""
    if old_height <= old_width and height >= width:
        return True
    noise = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(old_height, old_width), dtype=np.uint8)
    )
    bicubic = Image.Resampling.BICUBIC
    width_first = noise.resize((width, old_height), bicubic).resize((width, height), bicubic)
    return width_first.tobytes() == noise.resize((width, height), bicubic).tobytes()


@lru_cache(maxsize=8)
def _weights(old_side: int, new_side: int) -> NDArray[np.float64]:
    """old×new: each old pixel's weight in each new one. The kernel is Keys's cubic with a = −0.5."""
    scale = old_side / new_side
    centres = (np.arange(new_side) + 0.5) * scale
    distance = np.abs(np.arange(old_side)[:, None] - centres + 0.5) * (1 / max(scale, 1))
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
    kernel = np.select([distance < 1, distance < 2], [near, far])
    weights = kernel / kernel.sum(axis=0)
    return np.asarray(np.trunc(weights * _ONE + np.copysign(0.5, weights)))
