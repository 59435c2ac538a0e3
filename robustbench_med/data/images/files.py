"""Finds image files, and decodes images to the protocol size."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from robustbench_med.core.errors import InputError, within
from robustbench_med.core.storage import digest
from robustbench_med.core.threads import usable_cores
from robustbench_med.data.images.decode import Picture, check_depth, open_picture
from robustbench_med.data.images.dicom import MAGIC_ENDS, file_is_in_hounsfield, is_dicom, spacing_of_file
from robustbench_med.data.images.fit import BuiltInFit, Fit
from robustbench_med.data.images.original import Original, is_grey
from robustbench_med.data.spec import MIN_SIZE

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom")
# Masks come in these formats too. Among images, such a file is read only where a table names it.
MASK_SUFFIXES = (".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".pcx", ".jp2")
_IN_FLIGHT = 64  # images decoded ahead of the writer


class Decoded(NamedTuple):
    """An image under the protocol, with the hashes by which it is recognised."""

    pixels: NDArray[np.uint8]  # C×H×W, at the protocol size
    content: int  # 64-bit hash of the pixels at full size: equal for identical images
    stored: int  # 64-bit hash of the bytes as stored: no decoder's version changes it
    peak: int = 0  # see `Picture`
    revision: int = 1  # likewise


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find_files(root: Path) -> Iterator[str]:
    """The visible files below `root`, as relative paths with forward slashes. Links are followed."""
    for folder, folders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        folders[:] = sorted(name for name in folders if not (is_hidden(name) or _loops(here / name)))
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        yield from (prefix + name for name in sorted(files) if not is_hidden(name))


def find_images(root: Path) -> Iterator[str]:
    """The image files below `root`. A DICOM file without a suffix is known by its content."""
    return (path for path in find_files(root) if has_image_suffix(path) or _is_bare_dicom(root, path))


def find_pictures(root: Path) -> Iterator[str]:
    """The files below `root` that could be masks: by their suffixes, pictures in any format."""
    return (path for path in find_files(root) if path.lower().endswith((*SUFFIXES, *MASK_SUFFIXES)))


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _is_bare_dicom(root: Path, path: str) -> bool:
    file = root / path
    if file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    suffix = file.suffix.lower()  # or the end of a UID, which is digits
    if re.fullmatch(r"\.[a-z]+", suffix) and suffix not in (".ima", ".img", ".dic"):
        return False
    with file.open("rb") as start:
        return is_dicom(start.read(MAGIC_ENDS))


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents)


def file_stamp(path: Path) -> str:
    """A text that is cheap to get, and changes whenever the file does."""
    if not path.is_file():
        return f"{path} missing"
    status = path.stat()
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def decode_array(array: NDArray[np.uint8], fit: Fit) -> Decoded:
    """Prepare an H×W or H×W×3 array."""
    image = Image.fromarray(array)
    content = _hash64(image.convert("RGB").tobytes())
    return Decoded(fit(image), content, content)


def decode_file(path: Path, fit: Fit, bit_depth: int | None = None) -> NDArray[np.uint8]:
    """One image under the protocol, with one channel if it is grey."""
    return open_file(path, fit, bit_depth).pixels


def open_file(path: Path, fit: Fit, bit_depth: int | None = None) -> Decoded:
    """As `decode_file`, with the image's hashes."""
    if not path.is_file():
        raise InputError(f"The image {path} is not a file. Check the path.")
    (image,) = ImageFiles(path.parent, [path.name]).decode(fit, bit_depth)
    if isinstance(image, str):
        raise InputError(f"Cannot read the image {image}.")
    check_depth([image.peak], bit_depth, str(path))
    return image._replace(pixels=image.pixels[:1]) if is_grey(image.pixels) else image


def _hash64(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


@dataclass(frozen=True)
class ImageFiles:
    """An `ImageStore` of files below one folder."""

    root: Path
    paths: Sequence[str]
    stored_size = None
    channels = 3
    bears_threads = True

    def stamp(self) -> str:
        return digest([file_stamp(self.root / path) for path in self.paths])

    def can_read(self, row: int, bit_depth: int | None) -> bool:
        return isinstance(self._decode_one(self.paths[row], BuiltInFit(MIN_SIZE), bit_depth), Decoded)

    def decode(self, fit: Fit, bit_depth: int | None = None) -> Iterator[Decoded | str]:
        decode_one = partial(self._decode_one, fit=fit, bit_depth=bit_depth)
        with ThreadPoolExecutor(min(16, usable_cores())) as pool:
            for start in range(0, len(self.paths), _IN_FLIGHT):
                yield from pool.map(decode_one, self.paths[start : start + _IN_FLIGHT])

    def original(self, row: int, bit_depth: int | None) -> Original:
        opened = self._open(self.paths[row], bit_depth)
        if isinstance(opened, str):
            raise InputError(f"Cannot read the image {opened}.")
        picture, stored = opened
        return Original.of(picture.image, picture.deep, stored)

    def in_hounsfield(self, row: int) -> bool:
        return file_is_in_hounsfield(self.root / self.paths[row])

    def spacing(self, row: int) -> float | None:
        return spacing_of_file(self.root / self.paths[row])

    def _decode_one(self, path: str, fit: Fit, bit_depth: int | None) -> Decoded | str:
        opened = self._open(path, bit_depth)
        if isinstance(opened, str):
            return opened
        (image, peak, revision, deep), stored = opened
        with within(path):
            pixels = fit(image, deep.values if deep else None)
        return Decoded(pixels, _hash64(image.tobytes()), stored, peak, revision)

    def _open(self, path: str, bit_depth: int | None) -> tuple[Picture, int] | str:
        """A file's picture with the hash of its bytes, or the reason why it cannot be read."""
        try:
            data = (self.root / path).read_bytes()
            return open_picture(data, bit_depth), _hash64(data)
        except InputError:
            raise
        except FileNotFoundError:
            return f"{path} (missing)"
        except UnidentifiedImageError:
            kind = "a DICOM file with its header" if path.lower().endswith(".dcm") else "an image"
            return f"{path} (not {kind})"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return f"{path} ({error})"
