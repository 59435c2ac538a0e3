"""Turns an image file's bytes into an 8-bit RGB picture."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, warn
from robustbench_med.data.images.dicom import dicom_pictures, is_dicom
from robustbench_med.data.limits import check_pixels

UNKNOWN_DEPTH = 14  # bits. Data that never needs more is taken to have fewer than its files hold


class PixelRules(NamedTuple):
    bit_depth: int | None = None  # of the values in 16-bit files
    as_released: bool = False  # decode as release 0.1.0 did


class Picture(NamedTuple):
    image: Image.Image
    changed: bool = False  # release 0.1.0 gave other pixels
    peak: int = 0  # its largest value but for stray ones, if it is a 16-bit file that states no depth


def open_picture(data: bytes, rules: PixelRules) -> Picture:
    """A file's picture, turned as its EXIF data says."""
    peak = 0
    if is_dicom(data):
        now, released = dicom_pictures(data)
    else:
        with Image.open(io.BytesIO(data)) as file:
            check_pixels(*file.size)
            if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
                raise ValueError("a TIFF of several pages; save one image per file")
            tags, is_wide = (
                dict(getattr(file, "tag_v2", {})),
                any(";16" in str(each[3]) for each in file.tile),
            )
            image = ImageOps.exif_transpose(file)
        if image.mode in ("I", "F"):
            raise ValueError(
                "signed or 32-bit pixels have no fixed range; save them as 8 or 16 bits, unsigned"
            )
        if not image.mode.startswith("I;16"):
            return _eight_bits(image, is_wide and file.format != "BMP", rules)
        values, stated = np.asarray(image), tags.get(BITSPERSAMPLE, (16,))[0]  # Pillow would clip them at 255
        peak = _peak(values) if stated == 16 else 0
        now, released = (
            np.rint(values / ((2 ** ((rules.bit_depth or 16) if stated == 16 else stated) - 1) / 255)),
            values / 257,
        )
        now = (255 - now if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else now).clip(0, 255).astype(np.uint8)
        released = np.rint(released).astype(np.uint8)
    chosen = released if rules.as_released and released is not None else now
    changed = released is not None and not np.array_equal(now, released)
    return Picture(Image.fromarray(chosen).convert("RGB"), changed, peak)


def _eight_bits(image: Image.Image, was_wide: bool, rules: PixelRules) -> Picture:
    """Of a file with 16 bits in several channels, Pillow keeps only the upper eight."""
    if was_wide and rules.bit_depth not in (None, 16):
        raise ValueError("only grey 16-bit files can have a --bit-depth; save colour ones with 8 bits")
    image = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    return Picture(image, peak=257 * _peak(np.asarray(image)) if was_wide else 0)


def _peak(values: NDArray[Any]) -> int:
    """The largest value but for one in a thousand, such as a hot pixel."""
    return int(np.quantile(values, 0.999, method="higher"))


def check_depth(peaks: list[int], bit_depth: int | None, name: str) -> None:
    """Refuse 16-bit files whose values have fewer bits, and so would be dark, or more than was said."""
    peak = max(peaks, default=0)
    depth = max(8, peak.bit_length() + peak.bit_length() % 2)
    if bit_depth and peak >= 2**bit_depth:
        raise InputError(f"A pixel of {name} is {peak:,}, beyond {bit_depth} bits. Try: --bit-depth {depth}")
    if bit_depth and not peak:
        warn(f"{name} has no 16-bit PNG or TIFF file, so --bit-depth does nothing.")
    if not bit_depth and needs_depth(peaks):
        raise InputError(
            f"{name} has 16-bit files, but no pixel passes {2**depth - 1:,}, stray ones apart, so they would "
            "be nearly black. State their depth, which is 16 if they are meant to be so dark: "
            f"--bit-depth {depth}"
        )
    if dark := sum(0 < 16 * each < peak and peak.bit_length() == 16 for each in peaks):
        caveat(
            f"{dark:,} of the 16-bit files of {name} are nearly black.",
            "Do they have fewer bits than the rest?",
        )


def needs_depth(peaks: list[int]) -> bool:
    return 0 < max(peaks, default=0) < 2**UNKNOWN_DEPTH
