"""Finds the file that each id of a label table stands for."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images import SUFFIXES, find_images


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def locate(names: Sequence[str], root: Path, table: Path) -> list[str]:
    """Each name's file, relative to `root`. A name is a path or a path's end, with or without its suffix."""
    by_stem = defaultdict(list)
    for path in find_images(root):
        by_stem[without_suffix(path).rpartition("/")[2]].append(path)

    def candidates(name: str) -> list[str]:
        if (root / name).is_file():
            return [name]
        return [
            path
            for path in by_stem.get(without_suffix(name).rpartition("/")[2], [])
            if f"/{path}".endswith(f"/{name}") or f"/{without_suffix(path)}".endswith(f"/{name}")
        ]

    paths, missing = [], 0
    for name in names:
        if not (found := candidates(name)):
            paths.append(name)  # decoding reports it, together with those that are unreadable
            missing += 1
        elif all(_is_copy(root / found[0], root / other) for other in found[1:]):
            paths.append(found[0])
        else:
            raise InputError(
                f"The id '{name}' of {table} fits different files: {listing(found)}. "
                "Write paths in the table, or name the images' folder with --images."
            )
    if missing == len(names):
        raise InputError(
            f"None of the images in {table} is below {root}: {listing(names, 3)}. "
            "Unpack them, name their folder with --images, or check --id-column."
        )
    return paths


def _is_copy(first: Path, second: Path) -> bool:
    """Kaggle's HAM10000 has each folder again in lower case; those gigabytes are compared by size alone."""
    if str(first).lower() == str(second).lower():
        return first.stat().st_size == second.stat().st_size
    return filecmp.cmp(first, second, shallow=False)
