"""Turns an image file's bytes into an 8-bit RGB picture, and the deeper values that it is made of."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, warn
from robustbench_med.data.images.dicom import decode_dicom, is_dicom
from robustbench_med.data.images.original import FileValues, Window
from robustbench_med.data.limits import check_pixels
from robustbench_med.data.volumes import NOT_SUPPORTED

UNKNOWN_DEPTH = 14  # bits. Data that never needs more is taken to have fewer than its files hold


class Picture(NamedTuple):
    """A decoded file.

    Attributes:
        image: in 8-bit RGB, at its full size.
        peak: its largest value but for stray ones, if it is a 16-bit file that states no depth; else 0.
        revision: the `spec.REVISION` that brought the newest rule which this file needs. It enters the data's
            fingerprint, so that a new rule sets aside only the results on the files that it touches.
        deep: the values of a DICOM or a 16-bit grey file, with the window that makes `image` of them.
    """

    image: Image.Image
    peak: int = 0
    revision: int = 1
    deep: FileValues | None = None


def open_picture(data: bytes, bit_depth: int | None = None) -> Picture:
    """Decode a file's bytes, turned as its EXIF data says. An OSError or ValueError says why that fails.

    Args:
        data: a PNG, JPEG, TIFF, BMP, WebP or DICOM file.
        bit_depth: how many bits the values in a 16-bit file have, if the file does not say. By default 16.
    """
    if is_dicom(data):
        pixels, revision, deep = decode_dicom(data)
        return Picture(Image.fromarray(pixels).convert("RGB"), revision=revision, deep=deep)
    with Image.open(io.BytesIO(data)) as file:
        check_pixels(*file.size)
        if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
            raise ValueError(f"a TIFF of several pages, and {NOT_SUPPORTED}; save one image per file")
        tiff_tags = dict(getattr(file, "tag_v2", {}))
        has_16_bits = file.format != "BMP" and any(";16" in str(raw_mode) for *_, raw_mode in file.tile)
        image = ImageOps.exif_transpose(file)
    if image.mode in ("I", "F"):
        raise ValueError("signed or 32-bit pixels have no fixed range; save them as 8 or 16 bits, unsigned")
    if image.mode.startswith("I;16"):
        return _from_16_bit_grey(np.asarray(image), tiff_tags, bit_depth)
    if has_16_bits and bit_depth not in (None, 16):  # of colour, Pillow keeps only the upper eight bits
        raise ValueError("only grey 16-bit files can have a --bit-depth; save colour ones with 8 bits")
    image = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    return Picture(image, peak=257 * _peak(np.asarray(image)) if has_16_bits else 0)


def _from_16_bit_grey(values: NDArray[Any], tiff_tags: dict[int, Any], bit_depth: int | None) -> Picture:
    """Scale the values to 8 bits. Pillow would clip them at 255."""
    stated_depth = tiff_tags.get(BITSPERSAMPLE, (16,))[0]
    depth = (bit_depth or 16) if stated_depth == 16 else stated_depth
    zero_is_white = tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == 0
    greys = np.rint(values / ((2**depth - 1) / 255))
    greys = (255 - greys if zero_is_white else greys).clip(0, 255).astype(np.uint8)
    return Picture(
        Image.fromarray(greys).convert("RGB"),
        peak=_peak(values) if stated_depth == 16 else 0,
        revision=2 if depth != 16 or zero_is_white else 1,
        deep=FileValues(values, Window(2**depth - 1, 0) if zero_is_white else Window(0, 2**depth - 1)),
    )


def _peak(values: NDArray[Any]) -> int:
    """The largest value but for one in a thousand, such as a hot pixel."""
    return int(np.quantile(values, 0.999, method="higher"))


def check_depth(peaks: list[int], bit_depth: int | None, name: str) -> None:
    """Refuse 16-bit files whose values have fewer bits, and so would be dark, or more than was said.

    Args:
        peaks: each image's `Picture.peak`.
        bit_depth: the user's --bit-depth.
        name: of the data, for the message.
    """
    peak = max(peaks, default=0)
    depth = max(8, peak.bit_length() + peak.bit_length() % 2)  # detectors have an even number of bits
    if bit_depth and peak >= 2**bit_depth:
        raise InputError(f"A pixel of {name} is {peak:,}, beyond {bit_depth} bits. Try: --bit-depth {depth}")
    if bit_depth and not peak:
        warn(f"{name} has no 16-bit PNG or TIFF file, so --bit-depth does nothing.")
    if not bit_depth and 0 < peak < 2**UNKNOWN_DEPTH:
        raise InputError(
            f"{name} has 16-bit files, but no pixel passes {2**depth - 1:,}, stray ones apart, so they would "
            "be nearly black. State their depth, which is 16 if they are meant to be so dark: "
            f"--bit-depth {depth}"
        )
    dark = sum(0 < file_peak < peak / 16 for file_peak in peaks)
    if dark and peak.bit_length() == 16:
        caveat(
            f"{dark:,} of the 16-bit files of {name} are nearly black.",
            "Do they have fewer bits than the rest?",
        )
