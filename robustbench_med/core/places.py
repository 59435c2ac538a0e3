"""Paths in the files that users share, which must lead to their data and yet tell nothing of their machine.

A file holds a path from its own folder, which survives a move of the whole project. The absolute path
stays in the cache of the machine that wrote the file, where it survives a move of the file alone.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from robustbench_med.core.references import Reference
from robustbench_med.core.storage import cache_dir, digest

_STORED = "./"  # begins a stored path, as against a name such as `synthetic`


def as_stored(path: str, folder: Path, content: str) -> str:
    """An absolute path as a file in `folder` holds it. Any other text is kept.

    Args:
        content: a digest of what is at the path, under which this machine remembers it.
    """
    if not Path(path).is_absolute():
        return path
    folder = folder.resolve()
    # A way that leads through the root would spell out the absolute path.
    is_near = Path(path).parts[:2] == folder.parts[:2]
    stored = _STORED + Path(os.path.relpath(path, folder)).as_posix() if is_near else name_only(path)
    with suppress(OSError):  # then only the relative path can find it
        (note := _note_of(stored, content)).parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(os.fsencode(path))
    return stored


def as_found(stored: str, folder: Path, content: str) -> str:
    """The absolute path that `as_stored` stands for: where it was, if it is still there, or else beside."""
    if not stored.startswith(_STORED):
        return stored
    with suppress(OSError):
        remembered = os.fsdecode(_note_of(stored, content).read_bytes())
        reference = Reference.parse(remembered)
        if remembered and (reference.path if reference else Path(remembered)).exists():
            return remembered
    return os.path.normpath(folder.resolve() / stored)


def name_only(path: str) -> str:
    """An absolute path without its folders, for a record that need not find it again."""
    return _STORED + Path(path).name if Path(path).is_absolute() else path


def without_shared_folders(paths: Sequence[str]) -> list[str]:
    """The paths, with those that are absolute starting at the last folder that all of those share."""
    absolute = {
        path: PureWindowsPath(path).parts[1:] for path in paths if re.match(r"/|[A-Za-z]:[/\\]|\\\\", path)
    }
    levels = zip(*(parts[:-1] for parts in absolute.values()), strict=False)
    shared = list(takewhile(lambda folders: len(set(folders)) == 1, levels))
    return [
        "/".join(absolute[path][max(0, len(shared) - 1) :]) if path in absolute else path for path in paths
    ]


def _note_of(stored: str, content: str) -> Path:
    return cache_dir() / "places" / digest(stored, content)
