"""The view that divides a run's images into subgroups, by their attributes."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.classes import sorted_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run

UNKNOWN = "unknown"
_MOST = 50  # subgroups of one column
_ADVICE = (
    "Give the table that has it: --metadata TABLE. `evaluate --by` and `score --keep` store it in the run."
)


@dataclass(frozen=True)
class Division:
    """One --by: a column, and any edges that divide its numbers into bands."""

    column: str
    edges: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Division":
        column, colon, rest = text.partition(":")
        edges = tuple(map(_number, rest.split(","))) if colon else ()
        if not column.strip() or any(map(math.isnan, edges)) or any(a >= b for a, b in pairwise(edges)):
            raise InputError(
                f"'{text}' is no column with rising edges. Write it as in: --by sex --by age:40,60"
            )
        return cls(tables.column_key(column), edges)

    def subgroups(self, values: Mapping[str, str]) -> dict[str, frozenset[str]]:
        """The ids of each subgroup that has any, by a name such as `sex=female`. Unknown comes last."""
        texts = pd.Series(list(values.values()), dtype="string").map(tables.plain_integer)
        is_signed = any(
            _number(each) < 0 and _number(each) != -1 for each in set(texts)
        )  # then -1 is a number
        known = ["" if tables.is_missing(text, signed=is_signed) else text for text in texts]
        if merged := sorted(
            {text for text, value in zip(texts, known, strict=True) if text and not value} - {UNKNOWN}
        ):
            note(f"In {self.column}, {listing(merged)} counts as {UNKNOWN}.")
        names = self._bands(set(known) - {""}) if self.edges else self._spellings(set(known) - {""})
        ids = defaultdict(set)
        for image, value in zip(values, known, strict=True):
            ids[names.get(value, UNKNOWN)].add(image)
        return {
            f"{self.column}={name}": frozenset(ids[name])
            for name in (*names.values(), UNKNOWN)
            if name in ids
        }

    def _spellings(self, values: set[str]) -> dict[str, str]:
        """Each value's subgroup. Another spelling makes no other, and the plainest names it."""
        first = {
            tables.gist(value): value
            for value in sorted(values, key=lambda each: (-len(each), each.isascii(), each))
        }
        if len(first) > _MOST:
            raise InputError(
                f"{self.column} has {len(first):,} values; the limit is {_MOST}. If they are numbers, "
                f"give the "
                f"edges of bands: --by {self.column}:40,60"
            )
        return {value: first[tables.gist(value)] for value in sorted_classes(values)}

    def _bands(self, values: set[str]) -> dict[str, str]:
        if words := sorted(each for each in values if math.isnan(_number(each))):
            raise InputError(
                f"{self.column} has values that are no numbers: {listing(words, 4)}. Correct or empty those "
                f"cells, "
                f"or leave out the edges: --by {self.column}"
            )
        if numbers := sorted(map(_number, values)):
            note(
                f"{self.column} runs from {numbers[0]:g} to {numbers[-1]:g}. Empty any cell that is a code "
                f"for unknown."
            )
        between = (f"{low:g} to under {high:g}" for low, high in pairwise(self.edges))
        bands = [f"under {self.edges[0]:g}", *between, f"{self.edges[-1]:g} and over"]
        return {
            value: bands[bisect_right(self.edges, _number(value))] for value in sorted(values, key=_number)
        }


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


@dataclass(frozen=True)
class Subgroups:
    """Runs of the same images share their attributes, so an old baseline needs none of its own."""

    divisions: Sequence[Division]
    metadata: Path | None = None

    def __call__(self, runs: Sequence[Run]) -> list[Run]:
        return [self._divided(run, runs) for run in runs]

    def _divided(self, run: Run, runs: Sequence[Run]) -> Run:
        if (first := next(run.cells(), None)) is None:
            return run
        alike = [each for each in runs if each.manifest.protocol.images == run.manifest.protocol.images]
        known = {name: own for each in (*reversed(alike), run) for name, own in each.attributes.items()}
        if self.metadata:
            joined = attributes.from_metadata(self.metadata, first.ids)
            if replaced := [
                each.column for each in self.divisions if each.column in joined.keys() & known.keys()
            ]:
                note(f"{listing(replaced)} is taken from {self.metadata}, not from {run.path}.")

            known |= joined
        columns = attributes.chosen(
            known, (each.column for each in self.divisions), self.metadata or run.path, _ADVICE
        )
        subgroups: dict[str, frozenset[str]] = {}
        for division in self.divisions:
            subgroups |= division.subgroups(
                {each: columns[division.column].get(each, "") for each in first.ids}
            )
        return replace(run, subgroups=subgroups)
