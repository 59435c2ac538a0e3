"""Tells whether runs hold predictions for the same test, as a paired comparison needs."""

from collections.abc import Sequence
from itertools import combinations

from robustbench_med.core.classes import sorted_classes
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError
from robustbench_med.runs.run import Run
from robustbench_med.runs.schema import Manifest, Protocol

_DIGESTS = {"fingerprint": "the datasets differ", "images": "the images, labels or groups differ"}


def protocol_changes(there: Protocol, here: Protocol, *, strict: bool) -> list[str]:
    """How two protocols differ. Unless `strict`, only in what both know and what bears on the predictions."""
    return [
        _DIGESTS.get(name, f"{name} is {old} there and {new} here")
        for (name, old), (_, new) in zip(there, here, strict=True)
        if old != new and (strict or not (old is None or new is None or name in ("origin", "ordinal")))
    ]


def changed_conditions(there: Manifest, here: Manifest) -> list[Condition]:
    """The conditions that both have, but whose code or parameters differ."""
    return [each for each, key in here.conditions.items() if there.conditions.get(each, key) != key]


def comparable(runs: Sequence[Run]) -> list[Run]:
    """The runs with their classes in one order, or an error that says how their tests differ.

    What imported predictions cannot know is left out of the comparison.
    """
    runs = in_one_class_order(runs)
    for earlier, later in combinations(runs, 2):
        there, here = earlier.manifest, later.manifest
        changes = protocol_changes(there.protocol, here.protocol, strict=False)
        changes = changes or [f"{each} is another corruption" for each in changed_conditions(there, here)][:3]
        if changes:
            raise InputError(
                f"{earlier.path} and {later.path} cannot be compared: {'; '.join(changes)}. "
                "Evaluate both on the same images with the same options."
            )
    return runs


def in_one_class_order(runs: Sequence[Run]) -> list[Run]:
    """Where runs list the same classes in different orders, take that of the grades or else of the names.

    Runs with other classes, or whose grades contradict each other, are left as they are.
    """
    protocols = [run.manifest.protocol for run in runs]
    orders = {each.classes for each in protocols}
    grades = {each.classes for each in protocols if each.ordinal}
    scales = {min(order, order[::-1]) for order in grades}  # a scale is the same from either end
    if len(orders) < 2 or len({frozenset(order) for order in orders}) > 1 or len(scales) > 1:
        return list(runs)
    order = min(grades) if grades else sorted_classes(protocols[0].classes)
    return [run.in_class_order(order) for run in runs]
