"""Decodes a source once, into a uint8 memory map."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4
from zipfile import BadZipFile

import filelock
import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.console import progress
from robustbench_med.core.storage import atomic_write, cache_dir, digest
from robustbench_med.data.images.decode import PixelRules
from robustbench_med.data.images.files import is_grey
from robustbench_med.data.images.fit import BuiltInFit, Fit
from robustbench_med.data.limits import check_disk
from robustbench_med.data.source import Source
from robustbench_med.data.spec import DEFAULT_FIT

DECODER_REVISION = 2  # raise it when a change to decoding changes any pixel


@dataclass(frozen=True)
class CachedImages:
    pixels: NDArray[np.uint8]  # N×C×H×W, mapped; C is 1 if every image is grey
    content: NDArray[np.uint64]  # see `Decoded`
    stored: NDArray[np.uint64]
    unreadable: dict[int, str]  # the reason by row; those rows are black
    changed: int  # the number of images for which release 0.1.0 gave other pixels
    peaks: list[int]  # see `Picture`


def cached_images(source: Source, fit: Fit, rules: PixelRules) -> CachedImages:
    """The source's images, fitted. An entry is replaced if a file has changed, or can now be read."""
    assert fit.shape is not None
    how = fit.shape[0] if fit.key == DEFAULT_FIT else [fit.key, fit.shape]
    folder = cache_dir() / "images" / digest(source.location, how, *(rules if any(rules) else ()))
    folder.mkdir(parents=True, exist_ok=True)
    stamp = digest(DECODER_REVISION, source.images.stamp())
    if fit.key.endswith(IN_MEMORY):  # no digest would show an edit of its code
        stamp = uuid4().hex
    shape = (len(source.ids), source.images.channels if isinstance(fit, BuiltInFit) else 3, *fit.shape)
    with filelock.FileLock(folder / "lock"):
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
            cached = _open(folder, stamp, shape)
            if not any(source.images.can_read(row, rules) for row in cached.unreadable):
                return cached
        _build(folder, stamp, source, shape, fit, rules)
        return _open(folder, stamp, shape)


def _open(folder: Path, stamp: str, shape: tuple[int, ...]) -> CachedImages:
    with np.load(folder / "index.npz") as index:
        if index["stamp"] != stamp:
            raise ValueError("the images have changed")
        pixels = np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape)
        unreadable = dict(zip(index["bad_rows"].tolist(), index["reasons"].tolist(), strict=True))
        return CachedImages(
            pixels[:, :1] if index["grey"] else pixels,
            index["content"],
            index["stored"],
            unreadable,
            int(index["changed"]),
            index["peaks"].tolist(),
        )


def _build(
    folder: Path, stamp: str, source: Source, shape: tuple[int, ...], fit: Fit, rules: PixelRules
) -> None:
    """The index vouches for the pixels, so it goes first and comes back last."""
    for name in ("index.npz", "pixels.u8", ".pixels.u8.partial"):
        (folder / name).unlink(missing_ok=True)
    check_disk(folder, math.prod(shape))
    content, stored = np.zeros((2, shape[0]), np.uint64)
    grey, unreadable, changed, peaks = True, {}, 0, []
    with atomic_write(folder / "pixels.u8") as file, progress(f"Decoding {source.name}", shape[0]) as advance:
        for row, image in enumerate(source.images.decode(fit, rules)):
            if isinstance(image, str):
                unreadable[row] = image
                file.write(bytes(math.prod(shape[1:])))
            else:
                file.write(image.pixels.tobytes())
                content[row], stored[row] = image.content, image.stored
                changed += image.changed
                peaks += [image.peak] if image.peak else []
                grey = grey and is_grey(image.pixels)
            advance(1)
    with atomic_write(folder / "index.npz") as file:
        bad_rows, reasons = list(unreadable), list(unreadable.values())
        np.savez(
            file,
            stamp=stamp,
            content=content,
            stored=stored,
            grey=grey,
            bad_rows=bad_rows,
            reasons=reasons,
            changed=changed,
            peaks=peaks,
        )
