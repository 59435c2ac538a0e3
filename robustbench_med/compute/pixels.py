"""Batches of images as the package passes them around: uint8 tensors, N×C×H×W."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from robustbench_med.core.errors import InputError


def check_images(images: object) -> None:
    if not isinstance(images, Tensor):
        raise InputError(f"Images must be a torch tensor, not {type(images).__name__}.")
    if images.dtype != torch.uint8:
        raise InputError(f"Images must be uint8, from 0 to 255, not {images.dtype}.")
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(f"Images must be N×C×H×W with 1 or 3 channels, not {tuple(images.shape)}.")


def content_ids(images: Tensor) -> list[str]:
    """Ids for images that have none."""
    return [hashlib.sha256(image).hexdigest() for image in images.cpu().contiguous().numpy()]


def luminance(images: Tensor) -> Tensor:
    """RGB → one channel, by ITU-R 601 in the integer arithmetic of Pillow's `convert("L")`."""
    red, green, blue = torch.chunk(images.int(), 3, dim=1)
    total = (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471)
    return total.add_(1 << 15).bitwise_right_shift_(16).byte()


def as_picture(pixels: NDArray[np.uint8]) -> Image.Image:
    """C×H×W → a grey or RGB picture."""
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
