"""Arithmetic that corruptions share.

A pixel must not depend on its batch, yet a library may sum in another order for another batch size. So every
sum over pixels is either in integers or in float64, whose error is far too small to cross a grey level.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from robustbench_med.devices import to_device, widest_float

Floats = NDArray[np.float64]


def truncate(values: Tensor) -> Tensor:
    """Clip grey levels and drop their fractions, as the published corruptions do. Overwrites `values`.

    The small offset keeps a whole number that came out as 199.99999 from losing a level.
    """
    return values.add_(1e-4).clamp_(0, 255).to(torch.uint8)


def pad(images: Tensor, rows: tuple[int, int], columns: tuple[int, int], mode: str) -> Tensor:
    """`numpy.pad` over the last two axes. Unlike torch's, it can reflect by more than the image's size."""
    for axis, widths in ((-2, rows), (-1, columns)):
        index = np.pad(np.arange(images.shape[axis]), widths, mode)  # type: ignore[call-overload]
        images = images.index_select(axis, to_device(index, images.device))
    return images


def correlate(images: Tensor, kernels: Floats, mode: str) -> Tensor:
    """Filter N×C×H×W images with centred odd-sized kernels, 1×h×w or N×h×w. `mode` is `numpy.pad`'s."""
    up, left = kernels.shape[1] // 2, kernels.shape[2] // 2
    height, width = images.shape[2:]
    size = next_fast_len(height + 2 * up, real=True), next_fast_len(width + 2 * left, real=True)
    dtype = widest_float(images.device)
    padded = pad(images, (up, size[0] - height - up), (left, size[1] - width - left), mode).to(dtype)
    weights = to_device(kernels.astype(np.float32), images.device).to(dtype)
    spectrum = torch.fft.rfft2(padded).mul_(torch.fft.rfft2(weights[:, None], s=size).conj())
    filtered: Tensor = torch.fft.irfft2(spectrum, s=size)
    return filtered[:, :, :height, :width]
