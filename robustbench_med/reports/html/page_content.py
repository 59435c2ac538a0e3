"""What the sections of report.html are made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean, kept_apart
from robustbench_med.core.conditions import Condition
from robustbench_med.metrics.registry import MetricInfo

Json = dict[str, Any]
Scope = Condition | Mean


@dataclass(frozen=True)
class Page:
    """An analysis, and what a reader can choose of it."""

    analysis: Analysis
    images: Sequence[Path]

    @property
    def is_of_one(self) -> bool:
        return len(self.analysis.methods) == 1

    @property
    def default_title(self) -> str:
        methods = self.analysis.methods
        return f"Robustness and calibration of {methods[0] if self.is_of_one else f'{len(methods)} methods'}"

    @cached_property
    def means(self) -> list[Mean]:
        return kept_apart(self.analysis.means)

    @cached_property
    def scopes(self) -> list[Scope]:
        """All that a reader can choose as the condition: clean images, the means, and the corruptions."""
        conditions = self.analysis.results.conditions
        return [
            *(c for c in conditions if c.is_clean),
            *self.means,
            *(c for c in conditions if not c.is_clean),
        ]

    @property
    def overall(self) -> list[Scope]:
        """The scopes that lead the page."""
        return [each for each in self.scopes if isinstance(each, Mean) or each.is_clean]

    @cached_property
    def metrics(self) -> dict[str, MetricInfo]:
        """Those that a reader can choose."""
        chosen = self.analysis.presentation.metrics
        return {
            key: each
            for key, each in self.analysis.results.metrics.items()
            if not each.family or key in chosen
        }

    @cached_property
    def references(self) -> list[str]:
        """The methods that the others can be shown against."""
        if self.analysis.reference in self.analysis.methods:
            return [self.analysis.reference]
        return [] if self.is_of_one or self.analysis.reference else self.analysis.methods

    def marks(self, method: str, scope: Scope) -> str:
        conditions = scope.conditions if isinstance(scope, Mean) else [scope]
        seen = any(cell.seen for each in conditions for cell in self.analysis.results.cells(method, each))
        return ("†" if self.analysis.has_collapsed(method, scope) else "") + ("‡" if seen else "")

    def by_method_and_scope(self, part: Callable[[Any], object]) -> list[list[object]]:
        """A part of each cell's curves; None for a mean, and where there are none."""
        cells = (
            [own.get(each) if isinstance(each, Condition) else None for each in self.scopes]
            for own in self.analysis.method_cells.values()
        )
        return [[part(cell.curves) if cell and cell.curves else None for cell in own] for own in cells]
