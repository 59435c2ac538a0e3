"""An image as it is decoded: at its own size and depth, before its window and before any resizing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIGMOID_REACH = 1.6  # window widths from the centre, at which DICOM's sigmoid rounds to black or white


class Window(NamedTuple):
    """How a file's values become 8-bit greys.

    A value's *brightness* is 0 at `black` and 1 at `white`, and goes on beyond both.

    Attributes:
        black: the value at the dark end. It is the larger of the two in a file that is shown inverted.
        white: the value at the bright end, which differs from `black`.
        is_sigmoid: whether brightness is shown through DICOM's sigmoid, whose reach is then from 0 to 1.
        table: for a DICOM VOI table, the greys of evenly spaced brightnesses from 0 to 1.

    Example:
        >>> Window(black=0, white=80).greys(np.array([-0.5, 0.2, 3.0])).tolist()
        [0, 51, 255]
    """

    black: float
    white: float
    is_sigmoid: bool = False
    table: NDArray[np.uint8] | None = None

    @property
    def is_linear(self) -> bool:
        return not self.is_sigmoid and self.table is None

    def greys(self, brightness: NDArray[Any]) -> NDArray[np.uint8]:
        """The 8 bits that an array of brightnesses is shown as."""
        if self.table is not None:
            places = np.rint(brightness.clip(0, 1) * (len(self.table) - 1))
            return np.asarray(self.table[places.astype(np.int64)])
        if self.is_sigmoid:
            brightness = (1 + np.tanh(2 * SIGMOID_REACH * (2 * brightness - 1))) / 2
        return np.asarray(np.rint(255 * brightness.clip(0, 1)), np.uint8)


class FileValues(NamedTuple):
    """What a DICOM or a 16-bit file holds beyond its 8-bit picture.

    Attributes:
        values: H×W or H×W×3, in the file's own units, after any rescaling that it states.
        window: what makes the picture of them.
        in_hounsfield: whether those units are Hounsfield's.
        spacing: the side of a pixel in mm, if the file states it.
    """

    values: NDArray[Any]
    window: Window
    in_hounsfield: bool = False
    spacing: float | None = None


class Original(NamedTuple):
    """One decoded image. It has one channel if it is grey, however its file stores it.

    Attributes:
        pixels: C×H×W, the clean picture.
        deep: its values as float32 C×H×W, if it has more to it than those 8 bits.
        stored: the hash of its file's bytes; None for an array.
    """

    pixels: NDArray[np.uint8]
    deep: FileValues | None = None
    stored: int | None = None

    @classmethod
    def of(
        cls,
        picture: Image.Image | NDArray[np.uint8],
        deep: FileValues | None = None,
        stored: int | None = None,
    ) -> "Original":
        """From an 8-bit picture or array, H×W or H×W×3, and any values of the same height and width."""
        pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        channels = 1 if is_grey(pixels) else 3
        if deep:
            values = np.atleast_3d(deep.values).transpose(2, 0, 1)[:channels]
            deep = deep._replace(values=np.ascontiguousarray(values, np.float32))
        return cls(np.ascontiguousarray(pixels[:channels]), deep, stored)

    @property
    def in_hounsfield(self) -> bool:
        return self.deep is not None and self.deep.in_hounsfield


def is_grey(pixels: NDArray[np.uint8]) -> bool:
    """Whether all the channels of a C×H×W image are equal."""
    return bool((pixels == pixels[0]).all())
