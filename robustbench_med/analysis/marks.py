"""What is marked beside a figure. Tables, figures, the page and the gate take their marks from here."""

from collections.abc import Sequence
from typing import NamedTuple

from robustbench_med.analysis.results import CellResult
from robustbench_med.core.errors import listing

LEADS, COLLAPSED, SEEN = "*", "†", "‡"


class Marks(NamedTuple):
    """The marks of one method's figure. As text, they are their symbols.

    Example:
        >>> str(Marks(collapsed=True, seen=True))
        '†‡'
    """

    leads: bool = False  # it is significantly better than every other method's
    collapsed: bool = False  # the method predicts nearly one class
    seen: bool = False  # the method met the corruption in training or calibration

    def __str__(self) -> str:
        symbols = {LEADS: self.leads, COLLAPSED: self.collapsed, SEEN: self.seen}
        return "".join(symbol for symbol, applies in symbols.items() if applies)


def collapse_in(seeds: Sequence[CellResult]) -> str | None:
    """In words, how any of a method's seeds have collapsed under one condition; None if none has."""
    collapses = [cell.collapse for cell in seeds if cell.collapse]
    if not collapses:
        return None
    how_many = f" in {len(collapses)} of {len(seeds)} seeds" if len(seeds) > 1 else ""
    return f"has collapsed{how_many}: {listing(dict.fromkeys(collapses))}"
