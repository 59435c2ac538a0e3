"""Compression, resampling and warping."""

import io
import tempfile

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.arithmetic import truncate
from robustbench_med.corruptions.registry import SEVERITIES, corruption
from robustbench_med.corruptions.separable import block_taps, gaussian_taps


@corruption([25, 18, 15, 10, 7], on_host=SEVERITIES)
def jpeg_compression(images: Tensor, quality: int, randomness: PerImageRandom) -> Tensor:
    """A round trip through Pillow's JPEG codec."""
    lines = images.transpose(1, 2).contiguous().cpu().numpy()  # N×H×C×W, which Pillow calls RGB;L
    size = images.shape[3], images.shape[2]
    result = np.empty_like(lines)
    with tempfile.TemporaryFile(
        buffering=0
    ) as file:  # only to a real file does Pillow encode without the GIL
        for source, target in zip(lines, result, strict=True):
            file.seek(0)
            Image.frombytes("RGB", size, source, "raw", "RGB;L").save(file, "JPEG", quality=quality)
            length = file.tell()
            file.seek(0)
            decoded = Image.open(io.BytesIO(file.read(length)), formats=["JPEG"])
            target.data.cast("B")[:] = decoded.tobytes("raw", "RGB;L")
    return to_device(result, images.device).transpose(1, 2)


@corruption([0.6, 0.5, 0.4, 0.3, 0.25])
def pixelate(images: Tensor, scale: float, randomness: PerImageRandom) -> Tensor:
    """Averages blocks of pixels."""
    return _pixelate(images, scale, Image.Resampling.NEAREST)


def box_pixelate(images: Tensor, scale: float, randomness: PerImageRandom) -> Tensor:
    """Averages blocks of pixels, and enlarges them with a box filter."""
    return _pixelate(images, scale, Image.Resampling.BOX)


def _pixelate(images: Tensor, scale: float, enlarge: Image.Resampling) -> Tensor:
    (down, row_owners), (across, column_owners) = (
        block_taps(side, max(1, int(side * scale)), enlarge, images.device) for side in images.shape[2:]
    )
    small = truncate(across(down(images).add_(0.5001).floor_().mT).add_(0.5))  # Pillow rounds after each axis
    return small.index_select(2, column_owners).mT.contiguous().index_select(2, row_owners)


@corruption([12.5, 16.25, 21.25, 25, 30])
def elastic_transform(images: Tensor, strength: float, randomness: PerImageRandom) -> Tensor:
    """Moves pixels along a smooth random field."""
    height, width = images.shape[2:]
    field = randomness.uniform(2, height, width)
    for side in (width, height):
        field = gaussian_taps(side, 0.01 * side, int(0.03 * side + 0.5), "symmetric", images.device)(field.mT)
    shifts = field.sub_(0.5).mul_(0.01 * height * strength)
    across = (shifts[:, 0] + torch.arange(0.5, width, device=images.device)).mul_(2 / width)
    down = (shifts[:, 1] + torch.arange(0.5, height, device=images.device)[:, None]).mul_(2 / height)
    grid = torch.stack([across, down], dim=3).sub_(1)
    return truncate(
        functional.grid_sample(images.float(), grid, "bilinear", "reflection", align_corners=False)
    )
