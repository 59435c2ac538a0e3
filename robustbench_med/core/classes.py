"""Matches and orders classes by name, so that no result depends on their position."""

import re
from collections.abc import Iterable, Sequence

MAX_CLASSES = 1000


def match_class(name: str, classes: Sequence[str]) -> int:
    """The index of a class by its name or, failing that, by its name in another letter case."""
    if name in classes:
        return classes.index(name)
    return [each.casefold() for each in classes].index(name.casefold())


def class_indices(wanted: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Where each wanted class stands among `classes`."""
    return [match_class(name, classes) for name in wanted]


def same_classes(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether two lists name the same classes, in any order and letter case."""
    return sorted(name.casefold() for name in first) == sorted(name.casefold() for name in second)


def sorted_classes(classes: Iterable[str]) -> tuple[str, ...]:
    """The classes in alphabetical order, with numbers sorted as numbers."""
    return tuple(sorted(classes, key=_natural))


def _natural(label: str) -> tuple[list[str | int], str]:
    if re.fullmatch(r"-\d+", label):
        return ["", int(label), ""], label
    parts = re.split(r"(\d+)", label.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], label
