"""Arithmetic that corruptions share.

A pixel must not depend on its batch, yet a library may sum in another order for another batch size. So a sum
over pixels is in integers, in a fixed order, or in float64, whose error is far too small to cross a level.
"""

import torch
from torch import Tensor

from robustbench_med.compute.devices import widest_float


def truncate(values: Tensor) -> Tensor:
    """Clip grey levels and drop their fractions, as the published corruptions do. Overwrites `values`.

    The small offset keeps a whole number that came out as 199.99999 from losing a level.
    """
    return values.add_(1e-4).clamp_(0, 255).short().byte()  # a quarter of the time of float to uint8


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a table of one dimension."""
    return table.index_select(0, index.reshape(-1)).view(index.shape)


def widen(values: Tensor) -> Tensor:
    """Convert to float64, or to float32 on a device that lacks it."""
    return values.to(widest_float(values.device))


def channel_means(images: Tensor) -> Tensor:
    """The mean of each channel of uint8 N×C×H×W images, as N×C×1×1. It is summed exactly, in integers."""
    height, width = images.shape[2:]
    totals = images.sum(3, keepdim=True, dtype=torch.int32).sum(2, keepdim=True)
    return totals / (height * width)
