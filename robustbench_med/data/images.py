"""Finds image files, and decodes images to the protocol size."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import digest
from robustbench_med.data.dicom import open_dicom
from robustbench_med.data.limits import check_pixels
from robustbench_med.data.spec import checked_size

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom")
_IN_FLIGHT = 64  # images decoded ahead of the writer


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]  # C×size×size
    content: int  # 64-bit hash of the pixels at full size: equal for identical images
    stored: int  # 64-bit hash of the bytes as stored: no decoder's version changes it


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find_images(root: Path) -> Iterator[str]:
    """The image files below `root`, as relative paths with forward slashes. Links are followed."""
    for folder, folders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        folders[:] = sorted(name for name in folders if not (is_hidden(name) or _loops(here / name)))
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        yield from (prefix + n for n in sorted(files) if n.lower().endswith(SUFFIXES) and not is_hidden(n))


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents)


def file_stamp(path: Path) -> str:
    if not path.is_file():
        return f"{path} missing"
    status = path.stat()
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def open_image(data: bytes) -> Image.Image:
    """An image file's picture as 8-bit RGB, turned as its EXIF data says."""
    if data[128:132] == b"DICM":
        return open_dicom(data).convert("RGB")
    with Image.open(io.BytesIO(data)) as file:
        check_pixels(*file.size)
        if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
            raise ValueError("a TIFF of several pages; save one image per file")
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("signed or 32-bit pixels have no fixed range; save them as 8 or 16 bits, unsigned")
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")


def fit(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Centre-crop to a square and resize, giving C×size×size."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image.crop((left, top, left + side, top + side)).resize((size, size), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(square, dtype=np.uint8)).transpose(2, 0, 1)


def decode_array(array: NDArray[np.uint8], size: int) -> Decoded:
    """Prepare an H×W or H×W×3 array."""
    image = Image.fromarray(array)
    content = _hash64(image.convert("RGB").tobytes())
    return Decoded(fit(image, size), content, content)


def decode_file(path: Path, size: int) -> NDArray[np.uint8]:
    """One image under the protocol, with one channel if it is grey."""
    if not path.is_file():
        raise InputError(f"The image {path} is not a file. Check the path.")
    (image,) = ImageFiles(path.parent, [path.name]).decode(checked_size(size))
    if isinstance(image, str):
        raise InputError(f"Cannot read the image {image}.")
    return image.pixels[:1] if is_grey(image.pixels) else image.pixels


def is_grey(pixels: NDArray[np.uint8]) -> bool:
    return bool((pixels == pixels[0]).all())


def _hash64(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


@dataclass(frozen=True)
class ImageFiles:
    """An `ImageStore` of files below one folder."""

    root: Path
    paths: Sequence[str]
    stored_size = None
    channels = 3

    def stamp(self) -> str:
        return digest([file_stamp(self.root / path) for path in self.paths])

    def decode(self, size: int) -> Iterator[Decoded | str]:
        def attempt(path: str) -> Decoded | str:
            try:
                data = (self.root / path).read_bytes()
                image = open_image(data)
            except InputError:
                raise
            except FileNotFoundError:
                return f"{path} (missing)"
            except UnidentifiedImageError:
                return f"{path} (not an image)"
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                return f"{path} ({error})"
            return Decoded(fit(image, size), _hash64(image.tobytes()), _hash64(data))

        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            for start in range(0, len(self.paths), _IN_FLIGHT):
                yield from pool.map(attempt, self.paths[start : start + _IN_FLIGHT])
