"""Reads the values in a mask's file, and tells what each value stands for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from robustbench_med.core.errors import listing
from robustbench_med.data.limits import check_pixels
from robustbench_med.metrics.mask_sums import BACKGROUND

FOREGROUND, IGNORE = "foreground", "ignore"
MOST_CLASSES = 64
_COLOUR = 1 << 24  # a colour's value is this plus 0xRRGGBB
_VOID = 255  # beside class indices, as in PASCAL VOC
_MOST_CRISP_VALUES = 32  # a mask of black, white and more greys than this has a soft edge
_JPEG_TINT = 40  # by how much compression may set the channels of a grey pixel apart


def read_values(path: Path) -> NDArray[np.int32]:
    """A mask's H×W values: a palette's indices, grey values or colours.

    A JPEG or a soft edge is cut at half, into 0 and 255. An OSError or ValueError says why a file is no mask.
    """
    with Image.open(path) as file:
        check_pixels(*file.size)
        is_lossy = file.format in ("JPEG", "MPO")
        image = ImageOps.exif_transpose(file)
    if image.mode in ("LA", "RGBA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    if image.mode == "P" and (image.getpalette() or [])[:6] == [255, 255, 255, 0, 0, 0]:
        raise ValueError("its palette has white for 0, so either may be the background; save it as grey")
    if image.mode == "P" or image.mode.startswith("I"):
        return np.asarray(image, np.int32)
    if image.mode == "F":
        raise ValueError("it holds fractions, not classes")
    channels = np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB"), np.int32))
    grey: NDArray[np.int32] = channels.max(axis=2)
    if np.ptp(channels, axis=2).max() > (_JPEG_TINT if is_lossy else 0):
        if is_lossy:
            raise ValueError("a JPEG does not keep a mask's colours; save it as PNG")
        return np.where(grey, _COLOUR + channels @ np.array([1 << 16, 1 << 8, 1], np.int32), 0)
    has_soft_edge = grey.max() > 191 and np.count_nonzero(np.bincount(grey.ravel())) > _MOST_CRISP_VALUES
    return _cut_at_half(grey) if is_lossy or has_soft_edge else grey


def _cut_at_half(grey: NDArray[np.int32]) -> NDArray[np.int32]:
    from scipy.ndimage import binary_erosion

    has_grey_area = binary_erosion((grey > 63) & (grey < 192), np.ones((7, 7))).any()
    if 0 < grey.max() < 128 or has_grey_area:
        raise ValueError(
            "it is neither black and white nor a map of classes; save one value per class, as PNG"
        )
    return np.where(grey > 127, 255, 0).astype(np.int32)


def spelled(value: int) -> str:
    """A value as users write it: a number, or a colour such as `#ff0000`."""
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)


def name_values(values_by_mask: Sequence[Sequence[int]]) -> dict[int, str]:
    """What each value in a dataset's masks stands for.

    0 is the background. One other value is the foreground; of several, each is a class. Beside class indices,
    255 is ignored. Masks of 0 and 1 among masks of 0 and 255 are all of one class.

    Example:
        >>> name_values([[0, 255], [0]])
        {0: 'background', 255: 'foreground'}
        >>> name_values([[0, 1, 255]])
        {0: 'background', 1: 'foreground', 255: 'ignore'}
    """
    values = sorted(set().union(*values_by_mask) - {0})
    is_one_or_255 = values == [1, _VOID]
    occur_together = any(1 in in_mask and _VOID in in_mask for in_mask in values_by_mask)
    if len(values) == 1 or (is_one_or_255 and not occur_together):
        return {0: BACKGROUND} | dict.fromkeys(values, FOREGROUND)
    if is_one_or_255:
        return {0: BACKGROUND, 1: FOREGROUND, _VOID: IGNORE}
    names = {0: BACKGROUND} | {value: spelled(value) for value in values}
    if _VOID in values and max(set(values) - {_VOID}) <= MOST_CLASSES // 2:
        names[_VOID] = IGNORE
    return names


def describe_values(names: Mapping[int, str], most: int = 20) -> str:
    """The names of values in words, as in `0 is background, 255 is foreground`."""
    return listing((f"{spelled(value)} is {name}" for value, name in sorted(names.items())), most)
