"""Compression, resampling and warping."""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from robustbench_med.corruptions.arithmetic import truncate
from robustbench_med.corruptions.draws import Draws
from robustbench_med.corruptions.filters import gaussian_along
from robustbench_med.corruptions.registry import corruption
from robustbench_med.devices import to_device


@corruption([25, 18, 15, 10, 7])
def jpeg_compression(images: Tensor, quality: int, draws: Draws) -> Tensor:
    """A round trip through Pillow's JPEG codec."""
    planes = images.cpu().numpy()
    result = np.empty_like(planes)

    def round_trip(index: int) -> None:
        file = io.BytesIO()
        Image.merge("RGB", [Image.fromarray(p) for p in planes[index]]).save(file, "JPEG", quality=quality)
        for channel, plane in enumerate(Image.open(file, formats=["JPEG"]).split()):
            result[index, channel] = plane

    threads = torch.get_num_threads()
    list((_pool(threads).map if threads > 1 else map)(round_trip, range(len(planes))))
    return to_device(result, images.device)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


@corruption([0.6, 0.5, 0.4, 0.3, 0.25])
def pixelate(images: Tensor, scale: float, draws: Draws) -> Tensor:
    """Averages blocks of pixels."""
    return _pixelate(images, scale, Image.Resampling.NEAREST)


def box_pixelate(images: Tensor, scale: float, draws: Draws) -> Tensor:
    """Averages blocks of pixels, and enlarges them with a box filter."""
    return _pixelate(images, scale, Image.Resampling.BOX)


def _pixelate(images: Tensor, scale: float, enlarge: Image.Resampling) -> Tensor:
    """Whole rows are quick to gather, so the columns are done on the transposed image."""
    (row_blocks, row_owners), (column_blocks, column_owners) = (
        _blocks(side, max(1, int(side * scale)), enlarge, images.device) for side in images.shape[2:]
    )
    small = _block_means(_block_means(images, row_blocks).mT.contiguous(), column_blocks)
    return small.index_select(2, column_owners).mT.contiguous().index_select(2, row_owners)


def _block_means(images: Tensor, blocks: Tensor) -> Tensor:
    rows = functional.pad(images, (0, 0, 0, 1))
    total = rows.index_select(2, blocks[0]).float()
    for members in blocks[1:]:
        total += rows.index_select(2, members)
    counts = (blocks < images.shape[2]).sum(0)
    return total.div_(counts[:, None].float()).add_(0.5).byte()


@lru_cache(maxsize=64)
def _blocks(side: int, count: int, enlarge: Image.Resampling, device: torch.device) -> tuple[Tensor, Tensor]:
    """Pillow's geometry, read off test patterns: each block's rows (`side` for none), each row's block."""
    weights = np.asarray(
        Image.fromarray(np.eye(side, dtype=np.float32)).resize((side, count), Image.Resampling.BOX)
    )
    sizes = (weights > 0).sum(1)
    ranks = np.arange(sizes.max())[:, None]
    members = np.where(ranks < sizes, (weights > 0).argmax(1) + ranks, side)
    owners = Image.fromarray(np.arange(count, dtype=np.float32)[:, None]).resize((1, side), enlarge)
    return to_device(members, device), to_device(np.asarray(owners).ravel().astype(np.int64), device)


@corruption([12.5, 16.25, 21.25, 25, 30])
def elastic_transform(images: Tensor, strength: float, draws: Draws) -> Tensor:
    """Moves pixels along a smooth random field."""
    height, width = images.shape[2:]
    field = draws.uniform(2, height, width)
    for axis in (3, 2):
        sigma = 0.01 * images.shape[axis]
        field = gaussian_along(field, axis, sigma, int(3 * sigma + 0.5), "symmetric")
    shifts = field.sub_(0.5).mul_(0.01 * height * strength).float()
    across = (shifts[:, 0] + torch.arange(0.5, width, device=images.device)).mul_(2 / width)
    down = (shifts[:, 1] + torch.arange(0.5, height, device=images.device)[:, None]).mul_(2 / height)
    grid = torch.stack([across, down], dim=3).sub_(1)
    return truncate(
        functional.grid_sample(images.float(), grid, "bilinear", "reflection", align_corners=False)
    )
