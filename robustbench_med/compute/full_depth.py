"""`robustbench_med.full_depth`: a user's own window, in place of the file's."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.errors import InputError


class FullDepthStep:
    """The first step of a pipeline that takes a file's own values; see `full_depth`."""

    def __init__(self, window: Callable[[NDArray[np.float32]], Any]) -> None:
        self._window = window
        update_wrapper(self, window, updated=())

    def __call__(self, image: NDArray[Any] | Image.Image) -> Image.Image:
        """From H×W values, or from a picture whose greys are taken as those, to an 8-bit picture."""
        if isinstance(image, Image.Image):
            image = image.convert("F")
        shown = self._window(np.array(image, np.float32))
        if isinstance(shown, np.ndarray) and shown.dtype == np.uint8 and shown.shape[2:] in ((), (3,)):
            shown = Image.fromarray(shown)
        if not (isinstance(shown, Image.Image) and shown.mode in ("L", "RGB")):
            raise InputError(
                "a @full_depth function must give an 8-bit picture: a PIL image, or a uint8 array of H×W or "
                "H×W×3. Convert it to a tensor in a later step of the Compose"
            )
        return shown


def full_depth(window: Callable[[NDArray[np.float32]], Any]) -> FullDepthStep:
    """Give the first step of your pipeline each image's own values, before any window makes 8 bits of them.

    Args:
        window: takes a grey image as a float32 H×W array, at its own size and after any acquisition fault.
            The values are in the file's units: Hounsfield units for a CT, 0 to 4,095 for a 12-bit PNG. A
            MONOCHROME1 file is not inverted. It gives a PIL image, or a uint8 array of H×W or H×W×3.

    Example:
        >>> @full_depth
        ... def brain_window(hounsfield):
        ...     return (hounsfield.clip(0, 80) / 80 * 255).round().astype("uint8")
        >>> np.asarray(brain_window(np.array([[-1000, 16, 400]]))).tolist()
        [[0, 51, 255]]
    """
    return FullDepthStep(window)
