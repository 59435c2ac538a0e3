"""Finds how probabilities were rounded when they were saved, so that rounding is not taken for a shift.

A sure model's 0.0001 is 0 in a file with three decimals. Unless both sides are rounded alike, that would be a
shift of all such cases.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robustbench_med.core.arrays import Flags, Floats
from robustbench_med.formats.run import Cell
from robustbench_med.tasks.classification import Classification

_FINEST_DECIMALS = 6  # near 1, float32 tells no more
_NOISE = 6e-7  # by which a saved value may differ from its rounded self
_FIRST_ROWS = 1000  # that are tried first, since they rule out most roundings
_FEWEST_VALUES = 3  # different ones, to be taken for 1 decimal. A model that gives only 0 and 1 has failed


class Rounding(NamedTuple):
    """How one side's probabilities were saved."""

    name: str  # such as `2 decimals`
    of_values: Callable[[Floats], Floats]
    only_column: int | None = None  # of two classes, the one that was saved. The other is 1 less that

    def __call__(self, cell: Cell) -> Cell:
        """The cell as it would be if it had been saved in this way."""
        rounded = self.of_values(cell.probabilities)
        if self.only_column is not None:
            rounded[:, 1 - self.only_column] = 1 - rounded[:, self.only_column]
        return replace(cell, probabilities=rounded.round(_FINEST_DECIMALS))


def _to_decimals(count: int) -> Rounding:
    return Rounding(f"{count} decimal{'s' * (count > 1)}", lambda values: values.round(count))


def _to_significant_digits(count: int) -> Rounding:
    def of_values(values: Floats) -> Floats:
        leading_place = np.floor(np.log10(values.clip(1e-30)))
        step = 10.0 ** (leading_place + 1 - count)
        return np.asarray((values / step).round() * step)

    return Rounding(f"{count} significant digits", of_values)


def _to_significant_bits(count: int, name: str) -> Rounding:
    def of_values(values: Floats) -> Floats:
        fractions, exponents = np.frexp(values)
        return np.asarray(np.ldexp((fractions * 2**count).round(), exponents - count))

    return Rounding(name, of_values)


# The coarsest comes first.
_ROUNDINGS = (
    _to_decimals(1),
    _to_decimals(2),
    _to_significant_digits(2),
    _to_significant_bits(8, "bfloat16"),
    _to_decimals(3),
    _to_significant_digits(3),
    _to_significant_bits(11, "float16"),
    _to_decimals(4),
    _to_significant_digits(4),
    _to_decimals(5),
    _to_significant_digits(5),
)
_FINEST = _to_decimals(_FINEST_DECIMALS)


def rounding_of(cell: Cell) -> Rounding:
    """The coarsest rounding that leaves a cell's probabilities as they are, and at the finest 6 decimals."""
    probabilities = cell.probabilities
    is_of_two_classes = isinstance(cell.task, Classification) and len(cell.classes) == 2
    is_stuck = len(np.unique(probabilities[:, 0])) < _FEWEST_VALUES
    for rounding in _ROUNDINGS[1:] if is_stuck else _ROUNDINGS:
        if not _unchanged_columns(probabilities[:_FIRST_ROWS], rounding).any():
            continue
        is_unchanged = _unchanged_columns(probabilities, rounding)
        if is_unchanged.all():
            return rounding
        if is_of_two_classes and is_unchanged.any():
            return rounding._replace(only_column=int(is_unchanged.argmax()))
    return _FINEST


def _unchanged_columns(probabilities: Floats, rounding: Rounding) -> Flags:
    """C flags: the columns of N×C probabilities that a rounding leaves as they are."""
    return np.asarray((np.abs(rounding.of_values(probabilities) - probabilities) <= _NOISE).all(axis=0))


class SharedRounding(NamedTuple):
    """Rounds a cell as both sides were rounded."""

    finer: Rounding
    coarser: Rounding

    @classmethod
    def of(cls, first: Cell, second: Cell) -> "SharedRounding":
        names = [rounding.name for rounding in (*_ROUNDINGS, _FINEST)]
        coarser, finer = sorted(map(rounding_of, (first, second)), key=lambda own: names.index(own.name))
        return cls(finer, coarser)

    @property
    def loses_digits(self) -> bool:
        """Whether either side was saved with less than a model's usual precision."""
        return self.coarser.name != _FINEST.name

    def __call__(self, cell: Cell) -> Cell:
        return self.coarser(self.finer(cell))

    def as_predictions(self, cell: Cell) -> Cell:
        """The rounded cell, fit to be scored: where classes exclude each other, its rows sum to 1 again."""
        rounded = self(cell)
        if not isinstance(cell.task, Classification):
            return rounded
        totals = rounded.probabilities.sum(axis=1, keepdims=True)
        is_all_zero = totals == 0  # of very many classes, of which none is likely
        rescaled = rounded.probabilities / np.where(is_all_zero, 1, totals)
        return replace(rounded, probabilities=np.where(is_all_zero, cell.probabilities, rescaled))
