"""Finds the acquisition faults in a predictions file, and the units of their levels."""

from pathlib import Path

import pandas as pd

from robustbench_med.core.conditions import SWEEP, Scale, parts_of
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.names import FAULT_SCALES, benchmark_corruptions

COLUMN = "unit"


def stated_units(corruptions: pd.Series, table: pd.DataFrame, path: Path) -> dict[str, str]:
    """The unit that a file states for each of its faults, by the fault's name.

    A column `unit` that is filled for clean images or a published corruption is about the images, as a
    hospital's unit is. It states nothing here.

    Args:
        corruptions: each row's.
        table: the file, under its columns' keys.
        path: the file, for messages.
    """
    if COLUMN not in table:
        return {}
    by_corruption = {str(name): list(units.unique()) for name, units in table[COLUMN].groupby(corruptions)}
    filled = {name: units for name, units in by_corruption.items() if any(units)}
    without_levels = {"clean", SWEEP, *benchmark_corruptions()}
    if any(name in without_levels or len(parts_of(name)) > 1 for name in filled):
        return {}
    for name, units in filled.items():
        if len(units) > 1:
            raise InputError(
                f"{path} has the levels of {name} in several units: {listing(map(repr, units))}. Give all in "
                f"one or, if the column `{COLUMN}` is about the images, rename it."
            )
    return {name: units[0] for name, units in filled.items()}


def scale_in_file(corruption: str, unit: str | None) -> Scale | None:
    """What a corruption's `severity` means in a file. A built-in fault's is its level, as in every result."""
    built_in = FAULT_SCALES.get(corruption)
    return built_in if unit is None or (built_in and built_in.unit == unit) else Scale(unit)
