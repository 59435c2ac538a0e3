"""Finds the file that each id of a label table stands for."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import find_images, has_image_suffix


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def as_path(name: str) -> str:
    """A table's name for an image, with the slashes of paths here."""
    return name.replace("\\", "/").removeprefix("./")


class PathIndex:
    """Finds paths by a name, which is a path or a path's end, with or without its suffix."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_stem = defaultdict(list)
        for path in paths:
            self._by_stem[_stem(path)].append(path)

    @property
    def stems(self) -> Iterable[str]:
        return self._by_stem.keys()

    def find(self, name: str) -> list[str]:
        return [
            path
            for path in self._by_stem.get(_stem(name), [])
            if f"/{path}".endswith(f"/{name}") or f"/{without_suffix(path)}".endswith(f"/{name}")
        ]

    def like(self, name: str) -> list[str]:
        """The paths that a name fits with any suffix or, failing that, in any folder."""
        return self.find(without_suffix(name)) or self._by_stem.get(_stem(name), [])


def _stem(path: str) -> str:
    return without_suffix(path).rpartition("/")[2]


def locate(names: Sequence[str], root: Path, table: Path, may_be: Callable[[str], bool] = bool) -> list[str]:
    """Each name's file, relative to `root`, among those that `may_be` an image."""
    index = PathIndex(filter(may_be, find_images(root)))
    paths, missing = [], 0
    for name in names:
        if not (found := [name] if (root / name).is_file() else index.find(name)):
            paths.append(name)  # decoding reports it, together with those that are unreadable
            missing += 1
        elif all(_is_copy(root / found[0], root / other) for other in found[1:]):
            paths.append(found[0])
        else:
            raise InputError(
                f"The id '{name}' of {table} fits different files: {listing(found)}. "
                "Write paths in the table, or name the images' folder: --images DIR"
            )
    if missing == len(names):
        raise InputError(
            f"None of the images in {table} is below {root}: {listing(names, 3)}. "
            "Unpack them, or name their column or folder: --id-column NAME, --images DIR"
        )
    return paths


def _is_copy(first: Path, second: Path) -> bool:
    """Kaggle's HAM10000 has each folder again in lower case; those gigabytes are compared by size alone."""
    if str(first).lower() == str(second).lower():
        return first.stat().st_size == second.stat().st_size
    return filecmp.cmp(first, second, shallow=False)
