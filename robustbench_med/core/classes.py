"""Matches and orders classes by name, so that no result depends on their position."""

import re
from collections.abc import Iterable, Sequence

MAX_CLASSES = 1000


def match_class(name: str, classes: Sequence[str]) -> int:
    """The index of a class by its name or, failing that, by its name in another letter case.

    Raises:
        ValueError: if no class has that name.
    """
    if name in classes:
        return classes.index(name)
    return [known.casefold() for known in classes].index(name.casefold())


def class_indices(wanted: Iterable[str], classes: Sequence[str]) -> list[int]:
    """The index in `classes` of each wanted class: the column order that turns `classes` into `wanted`.

    Example:
        >>> class_indices(["nevus", "Melanoma"], ["melanoma", "nevus"])
        [1, 0]
    """
    return [match_class(name, classes) for name in wanted]


def same_classes(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether two lists name the same classes, in any order and letter case."""
    return sorted(name.casefold() for name in first) == sorted(name.casefold() for name in second)


def sorted_classes(classes: Iterable[str]) -> tuple[str, ...]:
    """The classes in alphabetical order, with numbers sorted as numbers.

    Example:
        >>> sorted_classes(["grade 10", "Grade 2", "-1"])
        ('-1', 'Grade 2', 'grade 10')
    """
    return tuple(sorted(classes, key=lambda name: (_words_and_numbers(name), name)))


def _words_and_numbers(name: str) -> list[str | int]:
    """A name as text and numbers in turn, beginning with text: "grade 10" is ["grade ", 10, ""]."""
    if re.fullmatch(r"-\d+", name):
        return ["", int(name), ""]
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def are_consecutive_integers(classes: Sequence[str]) -> bool:
    """Whether classes such as 0, 1, 2 show their order as grades by their names alone."""
    if not all(re.fullmatch(r"-?\d+", name) for name in classes):
        return False
    return [int(name) - int(classes[0]) for name in classes] == list(range(len(classes)))
