"""Finds the images that the rows of a label table name: each a file, or each a study's folder."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import find_files, find_images
from robustbench_med.data.masks.files import is_mask
from robustbench_med.data.names import NameIndex
from robustbench_med.data.source import split_named_in
from robustbench_med.data.spec import Reading
from robustbench_med.data.volumes import refuse_volumes

LONG_FORM = (
    "Such a table is in long form, which is not read. docs/data.md has a dozen lines for it under "
    "'Long tables', to be given as: --data FILE.py:NAME"
)


class Located(NamedTuple):
    """The images of a table's rows, as paths below their root."""

    paths: list[list[str]]  # for each row. A missing image keeps its name, and is reported as unreadable
    are_folders: bool = False  # each row names a folder, and labels all the images in it


def files_named(names: Iterable[str], root: Path, may_be: Callable[[str], bool]) -> list[list[str]]:
    """For each name, the file with just that path below `root`, or else those whose paths end in it."""
    index = cache(lambda: NameIndex(filter(may_be, find_images(root))))  # whole paths need no search
    return [[name] if (root / name).is_file() else index().ending_in(name) for name in names]


def locate(
    names: Sequence[str], root: Path, table: Path, may_be_image: Callable[[str], bool], spec: Reading
) -> Located:
    """Find each row's images.

    Args:
        names: the table's column of ids, with forward slashes.
        root: the folder that is searched.
        table: the table's file.
        may_be_image: tells whether a name may stand for a file.
        spec: the user's options, which advice must not repeat.
    """
    refuse_volumes(names)
    from_the_table = _from_the_tables_folder(names, root, table)
    found = files_named(from_the_table, root, may_be_image)
    if any(found):
        _check_unambiguous(names, found, root, table, spec)
        return Located([paths[:1] or [name] for name, paths in zip(names, found, strict=True)])
    images = list(filter(may_be_image, find_images(root)))
    in_folders = _images_in_folders(from_the_table, images, table)
    if any(in_folders):
        return Located([paths or [name] for name, paths in zip(names, in_folders, strict=True)], True)
    raise _why_none_is_found(names, images, root, table, spec)


def _from_the_tables_folder(names: Sequence[str], root: Path, table: Path) -> Sequence[str]:
    """The names as paths below `root`, if they all begin with the table's own folder, as CheXpert's do.

    A copy of that folder may have another name. A split's name is never taken for it.
    """
    first_folders = {name.partition("/")[0] for name in names}
    if len(first_folders) > 1 or not all("/" in name for name in names):
        return names
    (first_folder,) = first_folders
    if not first_folder or not table.parent.is_relative_to(root) or (root / first_folder).is_dir():
        return names
    rests = [name.partition("/")[2] for name in names]
    may_be_renamed = not split_named_in(first_folder) and all("/" in rest for rest in rests)
    is_its_folder = first_folder == table.parent.name or may_be_renamed
    if not (is_its_folder and any((table.parent / rest).exists() for rest in rests)):
        return names
    return [(table.parent.relative_to(root) / rest).as_posix() for rest in rests]


def _check_unambiguous(
    names: Sequence[str], found: Sequence[Sequence[str]], root: Path, table: Path, spec: Reading
) -> None:
    for name, paths in zip(names, found, strict=True):
        if not all(_is_copy(root / paths[0], root / other) for other in paths[1:]):
            advice = "." if spec.images else ", or name the images' folder: --images DIR"
            raise InputError(
                f"The id '{name}' of {table} fits different files: {listing(paths)}. "
                f"Write paths in the table{advice}"
            )


def _is_copy(first: Path, second: Path) -> bool:
    """Kaggle's HAM10000 has each folder again in lower case; those gigabytes are compared by size alone."""
    if str(first).lower() == str(second).lower():
        return first.stat().st_size == second.stat().st_size
    return filecmp.cmp(first, second, shallow=False)


def _images_in_folders(names: Sequence[str], images: Sequence[str], table: Path) -> list[list[str]]:
    """For each name, the images at any depth in the folder whose path ends in it, but no masks.

    A study's number also fits its folder with an `s` before it, as in MIMIC-CXR.
    """
    images_by_folder: dict[str, list[str]] = defaultdict(list)
    for image in images:
        parts = image.split("/")
        for depth in range(1, len(parts)):
            if not is_mask("/".join(parts[depth:])):
                images_by_folder["/".join(parts[:depth])].append(image)
    index = NameIndex(images_by_folder, keys=lambda name: {name, re.sub(r"^s(?=\d+$)", "", name)})
    found = []
    for name in names:
        if name in images_by_folder:
            folders = [name]
        else:
            folders = index.with_stem(name) if name.isdecimal() else index.ending_in(name)
        if len(folders) > 1:
            raise InputError(
                f"The id '{name}' of {table} fits several folders: {listing(folders, 3)}. "
                "Write their paths in the table."
            )
        found.append(images_by_folder[folders[0]] if folders else [])
    return found


def _why_none_is_found(
    names: Sequence[str], images: Sequence[str], root: Path, table: Path, spec: Reading
) -> InputError:
    if not images:
        refuse_volumes(find_files(root))
    index = NameIndex(images)
    for name in names[:20]:
        for separator in re.finditer("[-_ ]", name):
            image, finding = name[: separator.start()], name[separator.end() :]
            has_several_rows = index.ending_in(image) and sum(other.startswith(image) for other in names) > 1
            if has_several_rows and re.search("[A-Za-z]", finding):
                return InputError(
                    f"{table} has a row for each image and finding: '{name}' is the image {image} with "
                    f"'{finding}'. {LONG_FORM}"
                )
    there = f"The images there have names such as {images[0]}." if images else "Unpack them."
    untried = [
        *([] if spec.id_column else ["--id-column NAME"]),
        *([] if spec.images else ["--images DIR"]),
    ]
    advice = f" Or say where to look: {', '.join(untried)}" if untried else ""
    return InputError(f"None of the images in {table} is below {root}: {listing(names, 3)}. {there}{advice}")
