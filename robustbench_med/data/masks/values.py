"""Reads the values in a mask's file, and tells what each value stands for."""

from collections.abc import Iterable, Mapping, Sequence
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
VOID = 255  # beside class indices, as in PASCAL VOC
LARGEST_INDEX = 32  # of a class, beside `VOID`. Larger values are greys
_MOST_CRISP_VALUES = 32  # a mask of black, white and more greys than this has a soft edge
_JPEG_TINT = 40  # by how much compression may set the channels of a grey pixel apart


def read_values(path: Path, *, by_colour: bool = False) -> NDArray[np.int32]:
    """A mask's H×W values: a palette's indices, grey values or colours.

    A JPEG, or a soft edge of many greys, is cut at half, into 0 and 255. An OSError or ValueError says why a
    file is no mask.

    Args:
        path: the mask's file.
        by_colour: a palette's colours count, and not its indices; see `share_one_palette`.
    """
    with Image.open(path) as file:
        check_pixels(*file.size)
        is_lossy = file.format in ("JPEG", "MPO")
        if file.format in ("TIFF", "GIF") and getattr(file, "n_frames", 1) > 1:
            raise ValueError("it has several pages, and 3-D is not supported yet")
        by_colour = file.mode == "P" and (by_colour or _indices_are_no_classes(file))
        image = ImageOps.exif_transpose(file)
    if by_colour:
        image = image.convert("RGBA")
    if image.mode in ("LA", "RGBA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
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


def share_one_palette(paths: Iterable[Path]) -> bool:
    """Whether an index means the same in all these masks, so that their indices can be taken for classes.

    Editors and optimisers give each file a palette of its own. A palette that is only cut short is still
    the same one, and an empty or unreadable mask has no say.
    """
    longest = b""
    for path in paths:
        try:
            with Image.open(path) as image:
                check_pixels(*image.size)
                if image.getbbox() is None and not any((image.getpalette() or [])[:3]):
                    continue
                if image.mode != "P" or _indices_are_no_classes(image):
                    return False
                palette = bytes(image.getpalette() or []).rstrip(b"\0")  # formats pad it with black
        except (OSError, ValueError, Image.DecompressionBombError):
            continue
        shorter, longest = sorted((palette, longest), key=len)
        if not longest.startswith(shorter):
            return False
    return True


def _indices_are_no_classes(image: Image.Image) -> bool:
    """Whether a palette image is a GIF of greys, or has black pixels while index 0 has another colour."""
    colours = np.reshape(image.getpalette() or [0, 0, 0], (-1, 3))
    if image.format == "GIF" and not np.ptp(colours, axis=1).any():
        return True
    is_used = np.array(image.histogram()[: len(colours)]) > 0
    return bool(colours[0].any() and (is_used & ~colours.any(axis=1)).any())


def unite(masks: Sequence[NDArray[np.int32]]) -> NDArray[np.int32]:
    """One mask with all that several masks of an image mark. A ValueError says why there is none.

    Args:
        masks: H×W values each, with 0 for the background.

    Example:
        >>> unite([np.array([[0, 1, 0, 0]]), np.array([[0, 0, 255, 0]])]).tolist()
        [[0, 255, 255, 0]]
    """
    if len(masks) == 1:
        return masks[0]
    if any(mask[[0, -1]].all() and mask[:, [0, -1]].all() for mask in masks):
        raise ValueError("one of them has no black background, so they cannot be united")
    if {int(mask.max()) for mask in masks} >= {1, VOID} and all(map(_has_one_value, masks)):
        masks = [np.where(mask == 1, VOID, mask) for mask in masks]  # two ways to write the foreground
    united = masks[0]
    for mask in masks[1:]:
        if ((united != 0) & (mask != 0) & (united != mask)).any():
            raise ValueError("they give some pixels different classes, so they cannot be united")
        united = np.where(mask != 0, mask, united)
    return united


def _has_one_value(mask: NDArray[np.int32]) -> bool:
    return bool(((mask == 0) | (mask == mask.max())).all())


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
    is_one_or_255 = values == [1, VOID]
    occur_together = any(1 in in_mask and VOID in in_mask for in_mask in values_by_mask)
    if len(values) == 1 or (is_one_or_255 and not occur_together):
        return {0: BACKGROUND} | dict.fromkeys(values, FOREGROUND)
    if is_one_or_255:
        return {0: BACKGROUND, 1: FOREGROUND, VOID: IGNORE}
    names = {0: BACKGROUND} | {value: spelled(value) for value in values}
    if VOID in values and max(set(values) - {VOID}) <= LARGEST_INDEX:
        names[VOID] = IGNORE
    for grey in (value for value in values if value <= 255):  # which is a colour in a mask that has others
        names[grey] = names.get(_COLOUR + grey * 0x010101, names[grey])
    return names


def describe_values(names: Mapping[int, str], most: int = 20) -> str:
    """The names of values in words, as in `0 is background, 255 is foreground`."""
    return listing((f"{spelled(value)} is {name}" for value, name in sorted(names.items())), most)
