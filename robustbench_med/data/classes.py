"""Settles a dataset's classes and their order, on which QWK depends."""

import re
from collections import Counter
from collections.abc import Sequence

from robustbench_med.data.source import Source
from robustbench_med.errors import InputError, listing
from robustbench_med.metrics.scoring import MAX_CLASSES


def match_class(name: str, classes: Sequence[str]) -> int:
    """The index of a class by its name or, failing that, by its name in another letter case."""
    return (
        classes.index(name)
        if name in classes
        else [each.casefold() for each in classes].index(name.casefold())
    )


def settle_classes(
    source: Source, given: tuple[str, ...] | None, ordinal: bool, modelled: tuple[str, ...] | None = None
) -> tuple[str, ...]:
    """The user's classes, else the layout's, else the labels sorted, numbers as numbers.

    A foreign model's classes, `modelled`, must cover the labels. They stand in only where they add some.
    """
    found = sorted(set(source.labels), key=_natural)
    if modelled:
        _check_covers(source, found, modelled)
        own = source.classes or found
        if {name.casefold() for name in own} != {name.casefold() for name in modelled}:
            numeric = all(name.isdecimal() for name in modelled)
            given = tuple(sorted(modelled, key=_natural)) if numeric else modelled
        elif ordinal and not (source.classes or _consecutive(found)):
            given = modelled
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"{source.name} has {len(found):,} different labels ({listing(found, 3)}); "
            f"the limit is {MAX_CLASSES:,} classes. Is --label-column right?"
        )
    if classes := given or source.classes:
        _check_covers(source, found, classes)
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


def _check_covers(source: Source, labels: Sequence[str], classes: Sequence[str]) -> None:
    if len(set(classes)) < len(classes):
        raise InputError(f"The classes {listing(classes)} name one class twice.")
    known = {name.casefold() for name in classes}
    if strangers := [label for label in labels if label.casefold() not in known]:
        raise InputError(
            f"Class mismatch: {source.name} has the labels {listing(strangers)}, which are not among "
            f"the classes {listing(classes)}. Check the data, or rename its labels."
        )


def _natural(label: str) -> tuple[list[str | int], str]:
    if re.fullmatch(r"-\d+", label):
        return ["", int(label), ""], label
    parts = re.split(r"(\d+)", label.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], label


def _consecutive(labels: list[str]) -> bool:
    if not all(re.fullmatch(r"-?\d+", label) for label in labels):
        return False
    return [int(label) - int(labels[0]) for label in labels] == list(range(len(labels)))
