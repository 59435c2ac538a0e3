"""Settles a dataset's classes and their order, on which QWK depends."""

import re
from collections import Counter

from robustbench_med.data.source import Source
from robustbench_med.errors import InputError, listing

MAX_CLASSES = 1000


def settle_classes(source: Source, given: tuple[str, ...] | None, ordinal: bool) -> tuple[str, ...]:
    """The user's classes, else the layout's, else the labels sorted, numbers as numbers."""
    found = sorted(set(source.labels), key=_natural)
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"{source.name} has {len(found):,} different labels ({listing(found, 3)}); "
            f"the limit is {MAX_CLASSES:,} classes. Is --label-column right?"
        )
    if classes := given or source.classes:
        if len(set(classes)) < len(classes):
            raise InputError(f"The classes {listing(classes)} name one class twice.")
        if strangers := [label for label in found if label not in classes]:
            raise InputError(
                f"Class mismatch: {source.name} has the labels {listing(strangers)}, which are not among "
                f"the classes {listing(classes)}. Check the data, or rename its labels."
            )
        return classes
    spellings = Counter(label.casefold() for label in found)
    if twins := [label for label in found if spellings[label.casefold()] > 1]:
        raise InputError(
            f"{source.name} has labels that differ only in letter case: {listing(twins)}. "
            "Spell each class one way, or list them all with --classes."
        )
    if ordinal and not _consecutive(found):
        raise InputError(
            f"The grades of {source.name} ({listing(found)}) are not consecutive integers, so their order "
            "is not known. List every grade, lowest first, with --classes."
        )
    return tuple(found)


def _natural(label: str) -> tuple[list[str | int], str]:
    if re.fullmatch(r"-\d+", label):
        return ["", int(label), ""], label
    parts = re.split(r"(\d+)", label.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], label


def _consecutive(labels: list[str]) -> bool:
    if not all(re.fullmatch(r"-?\d+", label) for label in labels):
        return False
    return [int(label) - int(labels[0]) for label in labels] == list(range(len(labels)))
