"""Settles a dataset's classes and their order, on which QWK depends."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from robustbench_med.data.source import Source
from robustbench_med.data.spec import DataSpec
from robustbench_med.errors import InputError, listing
from robustbench_med.metrics.scoring import MAX_CLASSES
from robustbench_med.tables import lookalikes


class Modelled(NamedTuple):
    """The classes that a model names."""

    classes: tuple[str, ...]
    ordinal: bool = False


def match_class(name: str, classes: Sequence[str]) -> int:
    """The index of a class by its name or, failing that, by its name in another letter case."""
    return (
        classes.index(name)
        if name in classes
        else [each.casefold() for each in classes].index(name.casefold())
    )


def settle_classes(source: Source, spec: DataSpec, modelled: Modelled | None) -> tuple[tuple[str, ...], bool]:
    """The classes, and whether they are ordinal.

    They are the user's grades, else the layout's classes, else the labels sorted, numbers as numbers. A
    model's classes must cover the labels, and may add some. Their order says nothing about grades, unless
    the model was trained here on ordinal data.
    """
    found = tuple(sorted(set(source.labels), key=_natural))
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"{source.name} has {len(found):,} different labels ({listing(found, 3)}); "
            f"the limit is {MAX_CLASSES:,} classes. Is --label-column right?"
        )
    if twins := lookalikes(found):
        raise InputError(
            f"{source.name} has labels that differ only in spelling or letter case: {listing(twins)}."
        )
    classes, ordered = spec.grades or source.classes or found, bool(spec.grades or source.ordinal)
    _check_covers(source, found, classes)
    if modelled:
        _check_covers(source, spec.grades or found, modelled.classes)
        if {name.casefold() for name in classes} != {name.casefold() for name in modelled.classes}:
            if spec.grades:
                raise InputError(
                    f"--grades must list all of the model's classes: {listing(modelled.classes)}."
                )
            classes, ordered = tuple(sorted(modelled.classes, key=_natural)), False
        if modelled.ordinal and not spec.grades:
            classes, ordered = modelled.classes, True
    if (spec.ordinal or source.ordinal) and not (ordered or _consecutive(classes)):
        raise InputError(
            f"The grades of {source.name} ({listing(classes)}) are not consecutive integers, so their order "
            "is not known. List every grade, lowest first, with --grades."
        )
    return classes, ordered or spec.ordinal or source.ordinal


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


def _consecutive(labels: Sequence[str]) -> bool:
    if not all(re.fullmatch(r"-?\d+", label) for label in labels):
        return False
    return [int(label) - int(labels[0]) for label in labels] == list(range(len(labels)))
