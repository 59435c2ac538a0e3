"""The official MedMNIST files: their classes, checksums and download."""

import hashlib
import os
from functools import cache
from pathlib import Path

from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import Record, cache_dir, digest, package_toml
from robustbench_med.data.images.files import file_stamp

_HOME = "https://zenodo.org/records/10519652/files"


class Entry(Record):
    """One dataset of MedMNIST, with a file for each size."""

    name: str
    classes: tuple[str, ...]
    ordinal: bool = False
    counts: list[int]  # train, val, test
    md5: dict[str, str]  # by file name, without .npz


@cache
def entries() -> list[Entry]:
    return [Entry(name=name, **fields) for name, fields in package_toml(__package__, "medmnist.toml").items()]


def checksums() -> dict[str, str]:
    """The MD5 of each official file, by its name without .npz."""
    return {name: md5 for entry in entries() for name, md5 in entry.md5.items()}


def identify(stem: str, counts: list[int], highest_label: int) -> Entry | None:
    """The dataset that a file is, going by its name or, if it was renamed, by its numbers of images."""
    for entry in entries():
        named = stem.lower() in entry.md5 and highest_label < len(entry.classes)
        if named or (counts == entry.counts and highest_label + 1 == len(entry.classes)):
            return entry
    return None


def official_name(path: Path) -> str | None:
    """Which official file this is, by its MD5. That is remembered, since the files reach gigabytes."""
    memo = cache_dir() / "md5" / digest(file_stamp(path))
    md5 = memo.read_text(encoding="ascii") if memo.exists() else ""
    if not md5:
        with path.open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(md5, encoding="ascii")
    return next((name for name, known in checksums().items() if known == md5), None)


def download(name: str) -> Path:
    """The official file `name`.npz, from the cache if it is there and its MD5 is right."""
    import pooch

    url = f"{os.environ.get('ROBUSTMED_MEDMNIST_URL', _HOME).rstrip('/')}/{name}.npz"
    folder = cache_dir() / "medmnist"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.npz"
    if path.exists() and official_name(path) == name:
        return path
    note(f"Downloading {url}")
    pooch.get_logger().setLevel("WARNING")
    by_hand = f"Try again, or get {name}.npz from medmnist.com and give --data its path."
    try:
        return Path(pooch.retrieve(url, f"md5:{checksums()[name]}", f"{name}.npz", folder))
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"Could not download {url} ({cause}). Are you offline? {by_hand}") from error
    except ValueError as error:
        raise InputError(f"The download from {url} has the wrong checksum. {by_hand}") from error
