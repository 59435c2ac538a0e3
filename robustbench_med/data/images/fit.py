"""How an image reaches the protocol size: cropped, squashed, padded, or by the user's own pipeline."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import digest
from robustbench_med.data.images.original import is_grey
from robustbench_med.data.spec import DEFAULT_SIZE, checked_size
from robustbench_med.options.data import DEFAULT_FIT, FITS, DataOptions

if TYPE_CHECKING:
    from robustbench_med.compute.pipelines import Pipeline

_ONE_AT_A_TIME = threading.Lock()  # images are decoded by threads, which a user's code need not bear


@dataclass(frozen=True)
class BuiltInFit:
    """Makes an image square, and resizes it (bicubic). `key` is `crop`, `squash` or `pad`.

    Example:
        >>> BuiltInFit(32)(Image.new("RGB", (600, 450))).shape
        (3, 32, 32)
    """

    size: int
    key: str = DEFAULT_FIT
    moves_masks = True  # a mask that passes through it stays on its image
    takes_full_depth = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of what is resized. Any of it beyond the image is black."""
        if self.key == "squash":
            return 0, 0, width, height
        side = max(width, height) if self.key == "pad" else min(width, height)
        left, top = (width - side) // 2, (height - side) // 2
        return left, top, left + side, top + side

    def __call__(self, image: Image.Image, values: NDArray[Any] | None = None) -> NDArray[np.uint8]:
        """The image as C×size×size. Only a `UsersFit` has a use for `values`."""
        if self.key != "squash":
            image = image.crop(self.box(*image.size))
        resized = image.resize(self.shape, Image.Resampling.BICUBIC)
        return np.atleast_3d(np.asarray(resized, dtype=np.uint8)).transpose(2, 0, 1)


@dataclass(frozen=True)
class UsersFit:
    """The first half of a user's pipeline. It sets the protocol size."""

    pipeline: "Pipeline"
    key: str  # own-PIXELS or own-PIXELS+CODE: digests of its trial pictures, and of any user's code
    shape: tuple[int, int] | None = None  # None where it depends on the image

    @classmethod
    def of(cls, given: object, option: str) -> "UsersFit":
        """From the pipeline of --fit, which may be the first half alone, or from that of --transform."""
        from robustbench_med.compute.pipelines import Pipeline, as_pixels  # it loads torch

        pipeline = given if isinstance(given, Pipeline) else Pipeline.of(given, option)
        if option != "fit" or as_pixels(pipeline.trials[0]) is None:
            halves = pipeline.halves()
            if halves is None:
                raise InputError(
                    f"A corruption goes after the resizing and before the conversion to float, and "
                    f"{pipeline.label} shows no such place. Make it a Compose that resizes before ToTensor. "
                    "Or name its first half, from a PIL image to a PIL image, and give --transform the rest: "
                    "--fit FILE.py:NAME"
                )
            pipeline = halves[0]
        key, code = f"own-{digest(pipeline.trial_digest(), None)[:12]}", pipeline.steps_digest()
        if code:
            key += f"+{code if code == IN_MEMORY else code[:12]}"
        fit = cls(pipeline, key)
        wide, tall = (fit._pixels(trial).shape for trial in pipeline.trials)
        _, height, width = wide
        return cls(pipeline, fit.key, (height, width) if wide == tall else None)

    @property
    def moves_masks(self) -> bool:
        return self.pipeline.is_torchvisions

    @property
    def takes_full_depth(self) -> bool:
        return self.pipeline.takes_full_depth

    def __call__(self, image: Image.Image, values: NDArray[Any] | None = None) -> NDArray[np.uint8]:
        """The image as 3×H×W.

        Args:
            image: in 8 bits.
            values: H×W, the same image in its file's own units, for a pipeline that takes the full depth.
        """
        given: object = image.convert("RGB")
        if self.takes_full_depth:
            channels = np.asarray(given).transpose(2, 0, 1)
            if not is_grey(channels):
                raise InputError(
                    f"{self.pipeline.label} takes the full depth, which is for grey images, and this one is "
                    "in colour. Leave out @full_depth."
                )
            given = channels[0] if values is None else np.atleast_3d(values)[..., 0]
        with _ONE_AT_A_TIME:
            pixels = self._pixels(self.pipeline(given))
        if self.shape not in (None, pixels.shape[1:]):
            shapes = self.shape or (0, 0), pixels.shape[1:]
            sizes = " and ".join(f"{width}×{height}" for height, width in shapes)
            raise InputError(
                f"{self.pipeline.label} leaves images of {sizes} pixels, but a batch needs one size. "
                "Resize or crop them in it, or let robustmed take their central squares: "
                f"--fit crop --size {min(pixels.shape[1:])}"
            )
        return pixels

    def _pixels(self, value: object) -> NDArray[np.uint8]:
        from robustbench_med.compute.pipelines import as_pixels

        pixels = as_pixels(value)
        if pixels is None:
            raise InputError(f"{self.pipeline.label} must give an 8-bit grey or RGB image. Check --fit.")
        return np.broadcast_to(pixels, (3, *pixels.shape[1:]))


Fit = BuiltInFit | UsersFit


def users_fit(name: str) -> UsersFit | None:
    """The fit that FILE.py:NAME names, which runs that file; None for a built-in one."""
    return None if name in FITS else UsersFit.of(name, "fit")


def create_fit(name: str | None, size: int | None) -> Fit:
    """The fit of --fit and --size, where there is no dataset to settle them."""
    name = DEFAULT_FIT if name is None else DataOptions.of({"fit": name}).fit
    return users_fit(name) or BuiltInFit(checked_size(DEFAULT_SIZE if size is None else size), name)
