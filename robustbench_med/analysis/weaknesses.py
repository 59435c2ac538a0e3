"""Where a method breaks, and how far into each corruption it holds."""

import math
from dataclasses import dataclass

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.stats.intervals import NEGLIGIBLE


@dataclass(frozen=True)
class Weakness:
    """Where one method fails."""

    tested: bool  # under any corruption
    breaks: list[Condition] | None  # None if it has no clean result above chance
    collapses: list[Condition]
    worst_calibrated: tuple[Condition, float] | None  # with its calibration error


def weakness(analysis: Analysis, method: str) -> Weakness:
    """Where a method breaks, collapses and is worst calibrated.

    It breaks at a corruption's first severity at which its agreement above chance, such as its kappa, is
    under half of that on clean images.
    """
    headlines, cells = analysis.results.headlines, analysis.method_cells[method]
    agreements = _by_condition(analysis, method, headlines.agreement)
    above_chance = {condition: agreement - headlines.chance for condition, agreement in agreements.items()}
    clean = above_chance.get(CLEAN, 0)
    first_breaks: dict[str, Condition] = {}
    for condition, agreement in above_chance.items():
        if agreement < clean / 2:
            first_breaks.setdefault(condition.corruption, condition)
    errors = _by_condition(analysis, method, headlines.calibration) if headlines.calibration else {}
    worst = max(errors, key=errors.__getitem__, default=None)
    return Weakness(
        tested=any(not condition.is_clean for condition in cells),
        breaks=list(first_breaks.values()) if clean > 0 else None,
        collapses=[condition for condition, cell in cells.items() if cell.collapsed],
        worst_calibrated=(worst, errors[worst]) if worst else None,
    )


@dataclass(frozen=True)
class Holding:
    """How far into each corruption a share, such as a sensitivity, stays near its clean value."""

    floor: float  # the highest multiple of 0.05 that is at least 0.05 below the clean value
    up_to: list[Condition]  # of each corruption that it falls under later, the last severity before that
    falls_at_once: list[Condition]  # the mildest severities, where it is below already
    throughout: list[str]  # the corruptions that it never falls under


def holding(analysis: Analysis, method: str, key: str) -> Holding | None:
    """How a method's metric holds, by its values and not their bounds.

    It is None without a clean value that has room to fall.
    """
    values = _by_condition(analysis, method, key)
    floor = math.floor(20 * values.get(CLEAN, 0) - 1 + NEGLIGIBLE) / 20
    if floor <= 0:
        return None
    up_to, falls_at_once, throughout = [], [], []
    for corruption in analysis.results.corruptions:
        severities = [condition for condition in values if condition.corruption == corruption]
        if not severities:
            continue
        holds = [values[condition] >= floor - NEGLIGIBLE for condition in severities]
        if all(holds):
            throughout.append(corruption)
        elif holds[0]:
            first_fall = holds.index(False)
            up_to.append(severities[first_fall - 1])
        else:
            falls_at_once.append(severities[0])
    return Holding(floor, up_to, falls_at_once, throughout)


def _by_condition(analysis: Analysis, method: str, key: str) -> dict[Condition, float]:
    """A method's value of a metric under each condition that has one, severities rising."""
    cells = analysis.method_cells[method]
    return {condition: cell.estimates[key].mean for condition, cell in cells.items() if key in cell.estimates}
