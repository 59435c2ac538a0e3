"""What the sections of report.html are made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean, Scope, kept_apart
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import Condition
from robustbench_med.metrics.curves import Curves
from robustbench_med.metrics.registry import MetricInfo

Json = dict[str, Any]
T = TypeVar("T")


def figure_json(estimate: Estimate) -> list[float | None]:
    """A figure as the page's scripts take it: its mean, its deviation over seeds, and any bounds."""
    return [estimate.mean, estimate.sd, *(estimate.interval or ())]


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
            *(condition for condition in conditions if condition.is_clean),
            *self.means,
            *(condition for condition in conditions if not condition.is_clean),
        ]

    @property
    def overall(self) -> list[Scope]:
        """The scopes that lead the page."""
        return [scope for scope in self.scopes if isinstance(scope, Mean) or scope.is_clean]

    @cached_property
    def metrics(self) -> dict[str, MetricInfo]:
        """Those that a reader can choose."""
        chosen = self.analysis.presentation.metrics
        return {
            key: metric
            for key, metric in self.analysis.results.metrics.items()
            if not metric.family or key in chosen
        }

    @cached_property
    def references(self) -> list[str]:
        """The methods that the others can be shown against."""
        if self.analysis.reference in self.analysis.methods:
            return [self.analysis.reference]
        return [] if self.is_of_one or self.analysis.reference else self.analysis.methods

    def by_scope(self, by_condition: Mapping[Condition, T], content: Callable[[T], object]) -> list[object]:
        """The content for each of the page's scopes; None for a mean, and for a condition that is lacking."""
        return [
            content(by_condition[scope]) if isinstance(scope, Condition) and scope in by_condition else None
            for scope in self.scopes
        ]

    def curves(self, part: Callable[[Curves], object]) -> list[list[object]]:
        """A part of each cell's curves, by method and then by scope; None where there are none."""
        return [
            self.by_scope(cells, lambda cell: part(cell.curves) if cell.curves else None)
            for cells in self.analysis.method_cells.values()
        ]
