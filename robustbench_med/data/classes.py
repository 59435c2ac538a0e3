"""Settles a dataset's classes and their order, on which QWK depends."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from robustbench_med.core.classes import MAX_CLASSES, are_consecutive_integers, same_classes, sorted_classes
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.tables import lookalikes
from robustbench_med.data.source import Source
from robustbench_med.data.spec import DataSpec

_BRACKET = re.compile(r"""[][{}]|^\(['"]|['"],?\)$""")  # but not those of `Mass (benign)`


class ModelClasses(NamedTuple):
    """The classes that a model names."""

    classes: tuple[str, ...]
    ordinal: bool = False


def settle_classes(
    source: Source, spec: DataSpec, of_model: ModelClasses | None
) -> tuple[tuple[str, ...], bool]:
    """The classes, and whether they are ordinal.

    They are the user's grades, else the layout's classes, else the labels sorted, numbers as numbers. A
    model's classes must cover the labels, and may add some. Their order says nothing about grades, unless
    the model was trained here on ordinal data.
    """
    found = sorted_classes(set(source.labels))
    if len(found) > MAX_CLASSES:
        raise InputError(
            f"{source.name} has {len(found):,} different labels ({listing(found, 3)}); "
            f"the limit is {MAX_CLASSES:,} classes. Is --label-column right?"
        )
    twins = lookalikes(found)
    if twins:
        raise InputError(
            f"{source.name} has labels that differ only in spelling or letter case: {listing(twins)}. "
            f"Correct them, or merge them: --map-labels {shlex.quote(f'{twins[1]}={twins[0]}')}"
        )
    mapped_to = (spec.map_labels or {}).values()
    refuse_brackets(
        found, source.name, [*mapped_to, *(spec.grades or ()), *(of_model.classes if of_model else ())]
    )
    classes = spec.grades or source.classes or found
    ordered = bool(spec.grades or source.ordinal)  # whether `classes` is known to run from low to high
    _check_covers(source, found, classes)
    if of_model:
        _check_covers(source, spec.grades or found, of_model.classes)
        if not same_classes(classes, of_model.classes):
            if spec.grades:
                raise InputError(
                    f"--grades must list all of the model's classes: {listing(of_model.classes)}."
                )
            classes, ordered = sorted_classes(of_model.classes), False
        if of_model.ordinal and not spec.grades:
            classes, ordered = of_model.classes, True
    if (spec.ordinal or source.ordinal) and not (ordered or are_consecutive_integers(classes)):
        raise InputError(
            f"The grades of {source.name} ({listing(classes)}) are not consecutive integers, so their order "
            "is not known. List every grade, lowest first: --grades A,B,C"
        )
    return classes, ordered or spec.ordinal or source.ordinal


def refuse_brackets(labels: Sequence[str], data_name: str, meant: Sequence[str]) -> None:
    """Refuse classes such as `['Edema'`, which are the pieces of a list that could not be read.

    Args:
        labels: the classes or findings in the data.
        data_name: for the message.
        meant: the names that the user or a model has spelled out, and that so may hold anything.
    """
    odd = [label for label in labels if _BRACKET.search(label) and label not in meant]
    if odd:
        raise InputError(
            f"{data_name} has labels with brackets, such as {listing(odd, 3)}. If they are lists, write each "
            'as in ["Edema", "Mass"]. If they are names, give each its name, which may be the same: '
            f"--map-labels {shlex.quote(f'{odd[0]}=NAME')}"
        )


def _check_covers(source: Source, labels: Sequence[str], classes: Sequence[str]) -> None:
    if len(set(classes)) < len(classes):
        raise InputError(
            f"The classes {listing(classes)} name one class twice. Check --grades and --classes."
        )
    known = {name.casefold() for name in classes}
    strangers = [label for label in labels if label.casefold() not in known]
    if strangers:
        raise InputError(
            f"Class mismatch: {source.name} has the labels {listing(strangers)}, which are not among "
            f"the classes {listing(classes)}. Check the data, or rename its labels: --map-labels OLD=NEW,..."
        )
