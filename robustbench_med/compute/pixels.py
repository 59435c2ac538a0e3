"""Batches of images as the package passes them around: uint8 tensors, N×C×H×W."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from robustbench_med.core.errors import InputError


def check_images(images: object) -> None:
    """Refuse anything but a uint8 N×C×H×W tensor with 1 or 3 channels."""
    if not isinstance(images, Tensor):
        raise InputError(f"Images must be a torch tensor, not {type(images).__name__}.")
    if images.dtype != torch.uint8:
        raise InputError(f"Images must be uint8, from 0 to 255, not {images.dtype}.")
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(f"Images must be N×C×H×W with 1 or 3 channels, not {tuple(images.shape)}.")


def content_ids(images: Tensor) -> list[str]:
    """The SHA-256 of each image's pixels, as an id for images that have none."""
    return [hashlib.sha256(image).hexdigest() for image in images.cpu().contiguous().numpy()]


def luminance(images: Tensor) -> Tensor:
    """Convert N×3×H×W RGB images to N×1×H×W grey ones, exactly as Pillow's `convert("L")` does.

    That is ITU-R 601's 0.299 R + 0.587 G + 0.114 B, rounded, in integers with 16 binary places.

    Example:
        >>> pure_red = torch.tensor([255, 0, 0], dtype=torch.uint8).view(1, 3, 1, 1)
        >>> luminance(pure_red).item()
        76
    """
    red, green, blue = torch.chunk(images.int(), 3, dim=1)
    weighted_sum = (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471)
    one_half = 1 << 15
    return weighted_sum.add_(one_half).bitwise_right_shift_(16).byte()


def as_picture(pixels: NDArray[np.uint8]) -> Image.Image:
    """Convert one C×H×W image to a grey or RGB picture of Pillow's."""
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
