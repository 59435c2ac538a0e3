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

_STORED_PREFIX = "./"  # tells a stored path from a name such as `synthetic`
_ABSOLUTE_ON_ANY_SYSTEM = re.compile(r"/|[A-Za-z]:[/\\]|\\\\")


def as_stored(path: str, folder: Path, content: str) -> str:
    """Turn an absolute path into the relative one that a shared file holds. Any other text is kept.

    Args:
        path: where the data or the code is.
        folder: the folder of the shared file.
        content: a digest of what is at the path, under which this machine remembers the path.
    """
    if not Path(path).is_absolute():
        return path
    folder = folder.resolve()
    if Path(path).parts[:2] == folder.parts[:2]:
        stored = _STORED_PREFIX + Path(os.path.relpath(path, folder)).as_posix()
    else:  # the relative path would lead through the root, and so spell out the absolute one
        stored = name_only(path)
    with suppress(OSError):  # without the reminder, only the relative path can find it
        reminder = _reminder_file(stored, content)
        reminder.parent.mkdir(parents=True, exist_ok=True)
        reminder.write_bytes(os.fsencode(path))
    return stored


def as_found(stored: str, folder: Path, content: str) -> str:
    """Undo `as_stored`: the path that this machine remembers if it still exists, or else the relative one."""
    if not stored.startswith(_STORED_PREFIX):
        return stored
    with suppress(OSError):
        remembered = os.fsdecode(_reminder_file(stored, content).read_bytes())
        reference = Reference.parse(remembered)
        place = re.sub(r"[^/\\]*(\*|\{name\}).*", "", remembered)  # of a pattern, its folder
        if remembered and (reference.path if reference else Path(place)).exists():
            return remembered
    return os.path.normpath(folder.resolve() / stored)


def name_only(path: str) -> str:
    """An absolute path without its folders, for a record that need not find it again."""
    return _STORED_PREFIX + Path(path).name if Path(path).is_absolute() else path


def without_shared_folders(paths: Sequence[str]) -> list[str]:
    """Shorten absolute paths, of any system, to start at the last folder that all of them share.

    Example:
        >>> without_shared_folders(["/home/ada/skin/mel/1.jpg", "/home/ada/skin/nv/2.jpg", "3.jpg"])
        ['skin/mel/1.jpg', 'skin/nv/2.jpg', '3.jpg']
    """
    below_root = {
        path: PureWindowsPath(path).parts[1:] for path in paths if _ABSOLUTE_ON_ANY_SYSTEM.match(path)
    }
    folders_by_depth = zip(*(parts[:-1] for parts in below_root.values()), strict=False)
    shared = list(takewhile(lambda folders: len(set(folders)) == 1, folders_by_depth))
    hidden = max(0, len(shared) - 1)
    return ["/".join(below_root[path][hidden:]) if path in below_root else path for path in paths]


def _reminder_file(stored: str, content: str) -> Path:
    return cache_dir() / "places" / digest(stored, content)
