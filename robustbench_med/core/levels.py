"""The levels that a user gives to acquisition faults, checked as far as is possible without torch."""

import math
from collections.abc import Mapping, Sequence

from robustbench_med.core.conditions import CLEAN, SWEEP, Scale, number_text
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.names import full_name

# A list is of the one fault that is named beside it. A table gives each fault that it names its own.
Levels = Sequence[float] | Mapping[str, Sequence[float]]

_FOR_SEVERAL = "A suite file or a study gives several faults their own levels, in a table `levels`."


def levels_by_fault(
    levels: Levels, corruptions: Sequence[str], known: Sequence[str], scales: Mapping[str, Scale]
) -> dict[str, tuple[float, ...]]:
    """Each fault's levels under its full name. What is ambiguous or senseless is refused.

    Args:
        levels: as the user gave them.
        corruptions: the names that stand beside them, as the user spelled those.
        known: the full names of all corruptions and faults.
        scales: of each fault among those.

    Example:
        >>> scales = {"camera/white_balance": Scale("stops")}
        >>> levels_by_fault([0.5, 1], ["camera/white"], list(scales), scales)
        {'camera/white_balance': (0.5, 1.0)}
    """
    if not isinstance(levels, Mapping):
        levels = {_the_one_corruption(corruptions, known): levels}
    if not levels:
        raise InputError("The table of levels is empty.")
    by_fault: dict[str, tuple[float, ...]] = {}
    for spelling, own_levels in levels.items():
        name = full_name(spelling, known)
        if name not in scales:
            raise _has_no_levels(name, spelling, scales)
        if name in by_fault:
            raise InputError(f"The levels of {name} are given twice. Give one list.")
        if not own_levels:
            raise InputError(f"The list of levels of {name} is empty.")
        by_fault[name] = tuple(_checked_level(name, level, scales[name]) for level in own_levels)
    return by_fault


def check_stands_alone(levels: Levels | None, *, has_severities: bool, has_suites: bool) -> None:
    """Refuse a list of levels beside severities or suites, which leaves doubt about what it is for."""
    if levels is None or isinstance(levels, Mapping):
        return
    if has_severities:
        raise InputError("Give either --level or --severity. A fault's severities are five of its levels.")
    if has_suites:
        raise InputError(f"--level is in the unit of one fault, so it cannot go with --suite. {_FOR_SEVERAL}")


def _the_one_corruption(corruptions: Sequence[str], known: Sequence[str]) -> str:
    if SWEEP in corruptions:
        raise InputError(f"{SWEEP} has no levels. Give its σ values with --sigma: 0.05,0.1.")
    spellings = {full_name(name, known): name for name in corruptions if name != CLEAN.corruption}
    if not spellings:
        raise InputError("--level needs the fault that it is of, as in --corruption camera/underexposure.")
    if len(spellings) > 1:
        raise InputError(
            f"--level is in the unit of one fault, but there are {listing(spellings)}. {_FOR_SEVERAL}"
        )
    return next(iter(spellings.values()))


def _has_no_levels(name: str, spelling: str, scales: Mapping[str, Scale]) -> InputError:
    namesakes = [fault for fault in scales if fault.endswith(f"/{spelling.lower()}")]
    hint = f" Did you mean {' or '.join(namesakes)}?" if namesakes else ""
    return InputError(
        f"{name} has severities 1 to 5, and no level: only a single acquisition fault has one.{hint}"
    )


def _checked_level(name: str, level: float, scale: Scale) -> float:
    if not math.isfinite(level):
        raise InputError(f"A level of {name} must be a finite number, not {level}.")
    if level < scale.harmless:
        raise InputError(
            f"The lowest level of {name} is {scale.with_unit(scale.harmless)}, which changes nothing, so it "
            f"cannot be {number_text(level)}."
        )
    return level + 0.0  # a float, and never −0
