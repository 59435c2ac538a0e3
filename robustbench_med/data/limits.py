"""The limits on data. Each is checked before the memory or the disk that it guards is used."""

import shutil
from pathlib import Path

from robustbench_med.core.errors import InputError
from robustbench_med.core.faults import FaultyFileError

MAX_PIXELS = 80_000_000  # of one image
MAX_IMAGES = 2_000_000


def check_pixels(width: int, height: int) -> None:
    """Refuse a huge image from its header. The ValueError makes it count as unreadable."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} pixels; the limit is {MAX_PIXELS:,}")


def check_count(count: int, where: object) -> None:
    if count > MAX_IMAGES:
        raise FaultyFileError(f"{where} has {count:,} images; the limit is {MAX_IMAGES:,}.")


def check_disk(folder: Path, needed: int) -> None:
    """Refuse to begin a cache of `needed` bytes that the disk cannot hold."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free. "
            "Free some space, lower --size, or set ROBUSTMED_CACHE to a folder on a larger disk."
        )
