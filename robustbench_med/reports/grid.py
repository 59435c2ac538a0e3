"""Lays conditions out for a heat map, so that no column mixes severities with levels, or two units."""

from typing import NamedTuple

from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import Condition, number_text, scales_of
from robustbench_med.reports import wording

_LEVELS_IN_A_ROW = 5


class Strip(NamedTuple):
    """Rows of a heat map that share one row of heads."""

    stub: str  # what the heads are: "Severity", or a fault's unit
    heads: list[str]
    rows: list[tuple[str, list[Condition]]]  # a title, and a condition for each head


def strips(results: Results) -> list[Strip]:
    """One strip of all the corruptions that have severities, and then those of each fault's levels.

    The Gaussian sweep is in none.
    """
    scales = scales_of(results.conditions)
    found = [_of_severities(results)] if results.with_severities else []
    for name, scale in scales.items():
        levels = results.conditions_of(name)
        for start in range(0, len(levels), _LEVELS_IN_A_ROW):
            row = levels[start : start + _LEVELS_IN_A_ROW]
            heads = [number_text(condition.severity) for condition in row]
            found.append(Strip(scale.heading, heads, [(wording.corruption_title(name), row)]))
    return found


def _of_severities(results: Results) -> Strip:
    names = results.with_severities
    severities = sorted({condition.severity for name in names for condition in results.conditions_of(name)})
    rows = [
        (wording.corruption_title(name), [Condition(name, severity) for severity in severities])
        for name in names
    ]
    return Strip("Severity", list(map(number_text, severities)), rows)
