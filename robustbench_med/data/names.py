"""Matches the names of images: a table's ids to files, masks to images, and one file's ids to another's.

A name is a path with forward slashes, or the end of one, with or without an image's suffix.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from robustbench_med.core.places import without_shared_folders
from robustbench_med.data.images.files import has_image_suffix


def as_path(name: str) -> str:
    r"""A table's name for an image, with forward slashes.

    Example:
        >>> as_path(r".\scans\7.png")
        'scans/7.png'
    """
    return name.replace("\\", "/").removeprefix("./")


def without_suffix(name: str) -> str:
    """A name without an image's suffix. Any other dot stays, as in a DICOM UID."""
    return name.rpartition(".")[0] if has_image_suffix(name) else name


def stem(name: str) -> str:
    """A name without its folders, and without an image's suffix."""
    return without_suffix(name).rpartition("/")[2]


def as_ids(names: Sequence[str]) -> list[str]:
    """The names without the user's own folders, and without suffixes unless those tell images apart."""
    short = without_shared_folders(names)
    bare = [without_suffix(name) for name in short]
    return bare if len(set(bare)) == len(bare) else short


def is_end_of(name: str, path: str) -> bool:
    """Whether a name is a path's last parts, whole: `a/7` is the end of `data/a/7`, but not of `data/7`."""
    return f"/{path}".endswith(f"/{name}")


def _by_ending(paths: Iterable[str]) -> dict[str, list[str]]:
    """The paths under every name that is their end, with and without their suffix."""
    found = defaultdict(list)
    for path in paths:
        for form in {path, without_suffix(path)}:
            parts = form.split("/")
            for start in range(len(parts)):
                found["/".join(parts[start:])].append(path)
    return found


class NameIndex:
    """Finds paths by a name. Its methods differ in how much of the name must agree.

    Args:
        paths: those to search. They are found in this order.
        keys: gives the stems under which a stem is also found, such as without its leading zeros.

    Example:
        >>> index = NameIndex(["left/7.png", "right/7.png", "left/8.png"])
        >>> index.ending_in("right/7"), index.ending_in("8.jpg"), index.like("elsewhere/8.jpg")
        (['right/7.png'], [], ['left/8.png'])
    """

    def __init__(self, paths: Iterable[str], keys: Callable[[str], set[str]] = lambda stem: {stem}) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            for key in keys(stem(as_path(path))):
                self._by_stem[key].append(path)
        self._by_ending: dict[str, dict[str, list[str]]] = {}  # by stem; filled as names are looked up

    @property
    def stems(self) -> list[str]:
        return sorted(self._by_stem)

    def with_stem(self, key: str) -> list[str]:
        """The paths with this stem, in any folder and with any suffix."""
        return self._by_stem.get(key, [])

    def ending_in(self, name: str) -> list[str]:
        """The paths that end in a name. The name may lack their suffix, but not have another."""
        key = stem(name)
        if key not in self._by_stem:
            return []
        if key not in self._by_ending:  # once for each stem, which 190,000 of CheXpert's files share
            self._by_ending[key] = _by_ending(self._by_stem[key])
        return list(self._by_ending[key].get(name, ()))

    def like(self, name: str) -> list[str]:
        """The paths that end in a name but for its suffix or, failing that, those with its stem."""
        return self.ending_in(without_suffix(name)) or self.with_stem(stem(name))

    def like_any(self, names: Iterable[str]) -> set[str]:
        """The paths that are `like` any of these names."""
        found = {name: self.ending_in(without_suffix(name)) for name in names}
        stems_of_the_rest = {stem(name) for name, paths in found.items() if not paths}
        return set().union(*found.values(), *map(self.with_stem, stems_of_the_rest))

    def overlapping(self, name: str) -> list[str]:
        """The paths that end in a name, or that the name ends in, suffixes apart."""
        ours, found = without_suffix(name), []
        for path in self.with_stem(stem(name)):
            theirs = without_suffix(as_path(path))
            if is_end_of(ours, theirs) or is_end_of(theirs, ours):
                found.append(path)
        return found
