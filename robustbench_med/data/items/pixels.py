"""Reads an image or a mask that is in memory. Whatever is no longer a plain picture is refused."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.errors import InputError
from robustbench_med.data.volumes import NOT_SUPPORTED

_ROUNDING = 1e-3  # of a grey level: more than float32 loses in dividing by 255
_BEFORE_FLOATS = (
    "Corruptions apply to 8-bit images, so give each as a path, a PIL image or uint8, before any "
    "conversion to float. Give a model's own preprocessing apart: --transform, or --mean and --std"
)


class Pixels(NamedTuple):
    """An image as 8 bits."""

    values: NDArray[np.uint8]  # H×W or H×W×3
    were_floats: bool = False  # from 0 to 1, as ToTensor gives them


def as_array(value: Any) -> NDArray[Any]:
    """A tensor on any device, an array or a list, as an array."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def is_picture(value: Any) -> bool:
    """Whether a value is a PIL image, or an array or a tensor with a height and a width."""
    return isinstance(value, Image.Image) or sum(side > 1 for side in getattr(value, "shape", ())) > 1


def content_hash(values: NDArray[Any], *more: object) -> str:
    """A digest of an array's shape, type and values, and of any further facts."""
    hasher = hashlib.sha256(repr((values.shape, values.dtype.str, more)).encode())
    hasher.update(values.tobytes())
    return hasher.hexdigest()[:32]


def image_pixels(image: Any) -> Pixels:
    """An image's 8-bit pixels, from a PIL image, or an array or tensor with its channels first or last.

    Floats are taken only if they are exactly an 8-bit image divided by 255, so that nothing is lost.

    Example:
        >>> pixels = image_pixels(np.full((3, 8, 6), 51 / 255))
        >>> pixels.values.shape, int(pixels.values.max()), pixels.were_floats
        ((8, 6, 3), 51, True)
    """
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA") if image.mode == "P" else image
        return Pixels(np.asarray(image if image.mode == "L" else image.convert("RGB")))
    if not is_picture(image):
        raise InputError(f"An image is a path, a PIL image or a 2-D array, and not {_described(image)}.")
    values = _channels_last(as_array(image), "An image")
    if values.dtype == np.uint8:
        return Pixels(values)
    lowest, highest = values.min(), values.max()
    found = f"The image is {values.dtype} from {lowest:.4g} to {highest:.4g}"
    if values.dtype.kind == "f":
        greys = values.astype(np.float64) * 255
        if not (lowest >= 0 and highest <= 1 and np.abs(greys - np.rint(greys)).max() < _ROUNDING):
            raise InputError(f"{found}, so it has been normalised or resampled. {_BEFORE_FLOATS}")
        return Pixels(np.rint(greys).astype(np.uint8), were_floats=True)
    if values.dtype.kind not in "iu" or values.itemsize < 4 or lowest < 0 or highest > 255:
        raise InputError(
            f"{found}, so its black and its white are not known. Give its file's path, or window it to uint8."
        )
    return Pixels(values.astype(np.uint8))


def mask_picture(mask: Any) -> Image.Image:
    """A mask as a picture that a PNG file holds unchanged, from a PIL image or an array of classes."""
    if isinstance(mask, Image.Image) and mask.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        return mask
    if not is_picture(mask):
        raise InputError(f"A mask is a path, a PIL image or a 2-D array, and not {_described(mask)}.")
    values = as_array(mask)
    is_one_hot = values.ndim == 3 and 1 not in (values.shape[0], values.shape[2]) and values.max() <= 1
    is_black_rgb = values.dtype == np.uint8 and values.shape[2:] == (3,) and (values == values[..., :1]).all()
    if is_one_hot and not is_black_rgb:
        raise InputError(
            f"The mask is {_described(values)}. If it has a channel for each class, give each pixel's class "
            f"as H×W. If it is a volume: {NOT_SUPPORTED}."
        )
    values = _channels_last(values, "A mask")
    most = 255 if values.ndim == 3 else 2**16 - 1
    if values.dtype.kind not in "biuf" or (values % 1 != 0).any() or values.min() < 0 or values.max() > most:
        raise InputError(
            f"The mask is {values.dtype} from {values.min():.4g} to {values.max():.4g}, and so no map of "
            "classes. Give whole numbers from 0, with 255 to ignore; resize masks by nearest neighbours."
        )
    return Image.fromarray(values.astype(np.uint8 if values.max() <= 255 else np.uint16))


def _channels_last(values: NDArray[Any], what: str) -> NDArray[Any]:
    """H×W or H×W×3, from either with one or three channels first or last."""
    if values.ndim == 3 and values.shape[0] in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{what} is H×W, with one or three channels first or last, but this is {_described(values)}. "
            f"If it is a volume: {NOT_SUPPORTED}."
        )
    return values[..., 0] if values.shape[2:] == (1,) else values


def _described(value: Any) -> str:
    shape = getattr(value, "shape", None)
    return f"an array of {'×'.join(map(str, shape))}" if shape else type(value).__name__
