"""The whole analysis of some runs. Saved as analysis.json, it is all that a report needs."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, model_validator

from robustbench_med.analysis.comparisons import Comparison
from robustbench_med.analysis.external import External
from robustbench_med.analysis.leads import MOST_FOR_ALL_PAIRS, Leads, comparisons_for_report, leads_of
from robustbench_med.analysis.marks import Marks
from robustbench_med.analysis.means import Mean, Scope, compared_means, conditions_in, mean_of_all
from robustbench_med.analysis.over_seeds import Estimate, cell_estimates, estimate, mean_estimates
from robustbench_med.analysis.presentation import Presentation
from robustbench_med.analysis.relative_errors import RATIOS, Yardsticks
from robustbench_med.analysis.results import Results
from robustbench_med.analysis.subgroups import SubgroupCell, subgroup_cells
from robustbench_med.analysis.verdict import Verdict
from robustbench_med.core.conditions import Condition, StoredCondition
from robustbench_med.core.console import note
from robustbench_med.core.storage import Record, parse_record
from robustbench_med.formats.migrations.analysis import upgraded_analysis
from robustbench_med.metrics.curves import Curves

FORMAT_VERSION = 2
T = TypeVar("T")


class MethodCell(Record):
    """A method under one condition, over its seeds."""

    estimates: dict[str, Estimate]
    collapsed: bool = False  # in any seed
    curves: Curves | None = None


class MethodMean(Record):
    """A method's mean under corruption, over its seeds."""

    estimates: dict[str, Estimate]
    relative_errors: dict[str, Estimate]
    rbe_unstable: bool


class Analysis(Record):
    """Each model's results, each method's over its seeds, and the comparisons of the methods."""

    format_version: int = FORMAT_VERSION
    results: Results
    against: str | None  # what mCE is relative to
    means: tuple[Mean, ...]
    method_cells: dict[str, dict[StoredCondition, MethodCell]]
    method_means: dict[str, dict[str, MethodMean]]  # by method, and then by the mean's name
    comparisons: tuple[Comparison, ...]  # none if the results came without resamples
    reference: str | None = None  # set if methods were too many for all pairs, and were tested against it
    date: str | None = None
    presentation: Presentation = Presentation()
    gate: Verdict | None = None
    subgroup_sizes: dict[str, int] = Field(default={})
    subgroup_positives: dict[str, int] = Field(default={})  # independent ones; only at an operating point
    # By method, then by condition, then by subgroup.
    subgroups: dict[str, dict[StoredCondition, dict[str, SubgroupCell]]] = Field(default={})
    external: tuple[External, ...] = ()
    has_stale_ratios: bool = Field(default=False, exclude=True)  # `load` then derives mCE and BE anew

    @classmethod
    def load(cls, path: Path) -> "Analysis":
        """Read an analysis.json. A mean that it lists without figures gets them from the saved cells."""
        analysis = parse_record(cls, path.read_bytes(), FORMAT_VERSION, path)._with_every_mean()
        return analysis.relative_to(analysis.against) if analysis.has_stale_ratios else analysis

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return upgraded_analysis(fields)

    def saved(self) -> bytes:
        """The content of analysis.json."""
        return self.model_dump_json().encode()

    @property
    def methods(self) -> list[str]:
        return list(self.method_cells)

    def shown_metrics(self, *default: str) -> Sequence[str]:
        """The metrics that the author chose, else the `default` ones, else the two leading ones."""
        return self.presentation.metrics or default or self.results.headlines.leading

    def estimates(self, method: str, scope: Scope) -> dict[str, Estimate]:
        """A method's figures by metric; empty for a condition that not all its seeds have."""
        if isinstance(scope, Mean):
            return self.method_means[method][scope.name].estimates
        cell = self.method_cells[method].get(scope)
        return cell.estimates if cell else {}

    def estimate(self, method: str, scope: Scope, key: str) -> Estimate | None:
        """A method's figure of one metric; None if it is undefined, or was not evaluated with every seed."""
        return self.estimates(method, scope).get(key)

    def over_severities(self, method: str, severities: Sequence[Condition], key: str) -> Estimate | None:
        """A method's mean over one corruption's severities, without its spread."""
        estimates = [self.estimate(method, condition, key) for condition in severities]
        mean = mean_of_all(found.mean if found else None for found in estimates)
        seen = any(found and found.seen for found in estimates)
        return None if mean is None else Estimate(mean=mean, seen=seen)

    def has_collapsed(self, method: str, scope: Scope) -> bool:
        """Whether a method predicts nearly one class under a condition, or half or more of a mean's."""
        cells = [self.method_cells[method].get(condition) for condition in conditions_in(scope)]
        collapsed = [cell for cell in cells if cell and cell.collapsed]
        return 2 * len(collapsed) >= len(cells) > 0

    def marks(self, method: str, scope: Scope) -> Marks:
        """The marks that all of a method's figures of a scope have, whatever their metric."""
        seen = any(found.seen for found in self.estimates(method, scope).values())
        return Marks(collapsed=self.has_collapsed(method, scope), seen=seen)

    def arranged(self, names: Mapping[str, str]) -> "Analysis":
        """The analysis of just some methods. No mean changes, but leads are among these methods alone.

        Args:
            names: the new name of each method to keep, by its present name, in the order wanted.
        """
        if list(names) == list(names.values()) == self.methods:
            return self
        results = self.results.arranged(names)
        comparisons = [
            _with_new_names(comparison, names)
            for comparison in self.comparisons
            if comparison.method in names and comparison.against in names
        ]
        method_cells = _renamed(self.method_cells, names)
        if self.comparisons and self.reference is None:  # every pair was tested
            method_cells = _with_leads(method_cells, leads_of(results, comparisons))
        external = [
            other.model_copy(update={"cells": _renamed(other.cells, names)}) for other in self.external
        ]
        return self.model_copy(
            update={
                "results": results,
                "against": names.get(self.against or "", self.against),
                "reference": names.get(self.reference or "", self.reference),
                "method_cells": method_cells,
                "method_means": _renamed(self.method_means, names),
                "comparisons": tuple(comparisons),
                "subgroups": _renamed(self.subgroups, names),
                "external": tuple(external),
            }
        )

    def relative_to(self, against: str | None) -> "Analysis":
        """The same analysis with mCE relative to another method."""
        if against:
            against = self.results.method_named(against) or against
        yardsticks = Yardsticks(self.results, against)
        method_means = {
            method: {
                mean.name: _method_mean(self.results, method, mean, yardsticks, self.estimates(method, mean))
                for mean in self.means
            }
            for method in self.method_means
        }
        return self.model_copy(
            update={"against": against, "method_means": method_means, "has_stale_ratios": False}
        )

    def _with_every_mean(self) -> "Analysis":
        yardsticks = Yardsticks(self.results, None)
        method_means = {
            method: {
                mean.name: saved.get(mean.name) or _method_mean(self.results, method, mean, yardsticks)
                for mean in self.means
            }
            for method, saved in self.method_means.items()
        }
        return self.model_copy(update={"method_means": method_means})


def analyse(results: Results, against: str | None = None, stored_leads: Leads | None = None) -> Analysis:
    """Average each method over its seeds and its corruptions, and test the methods against each other.

    Args:
        against: the method that mCE is relative to; by default any that is called `baseline`.
        stored_leads: those of a results.csv, whose results have no resamples and cannot be tested again.
    """
    methods = list(results.methods)
    if against is not None:
        against = results.method_named(against) or against
    elif len(methods) > 1:
        against = results.method_named("baseline")

    comparisons, reference = [], None
    if stored_leads is None and len(methods) > 1:
        if len(methods) > MOST_FOR_ALL_PAIRS:
            reference = against if against in methods else methods[0]
            note(f"Of {len(methods)} methods, each is tested against {reference}. --against chooses.")
        comparisons = comparisons_for_report(results, reference)
    leads = leads_of(results, comparisons) if stored_leads is None else stored_leads

    means, yardsticks = compared_means(results), Yardsticks(results, against)
    method_cells, method_means, subgroups = {}, {}, {}
    for method, models in results.methods.items():
        conditions = [condition for condition in results.conditions if results.cells(method, condition)]
        method_cells[method] = {
            condition: _method_cell(results, method, condition) for condition in conditions
        }
        method_means[method] = {mean.name: _method_mean(results, method, mean, yardsticks) for mean in means}
        if results.subgroups:
            subgroups[method] = {
                condition: subgroup_cells(results, models, condition) for condition in conditions
            }
    return Analysis(
        results=results,
        against=against,
        means=tuple(means),
        method_cells=_with_leads(method_cells, leads),
        method_means=method_means,
        comparisons=tuple(comparisons),
        reference=reference,
        subgroup_sizes={name: part.basis.n for name, part in results.subgroups.items()},
        subgroup_positives={
            name: part.positives for name, part in results.subgroups.items() if part.positives is not None
        },
        subgroups=subgroups,
        date=date.today().isoformat(),
    )


def _method_cell(results: Results, method: str, condition: Condition) -> MethodCell:
    cells = results.cells(method, condition)
    curves = [cell.curves for cell in cells if cell.curves]
    return MethodCell(
        estimates=cell_estimates(cells, results.metrics),
        collapsed=any(cell.collapse for cell in cells),
        curves=Curves.mean(curves) if curves else None,
    )


def _method_mean(
    results: Results,
    method: str,
    mean: Mean,
    yardsticks: Yardsticks,
    estimates: dict[str, Estimate] | None = None,
) -> MethodMean:
    """A method's mean with its relative errors. `estimates` are computed unless they are given."""
    models = results.methods[method]
    by_seed = [yardsticks.of_mean(model, mean) for model in models]
    seen = any(map(mean.seen_by, models))
    ratios = {key: estimate([getattr(errors, key) for errors in by_seed], seen=seen) for key in RATIOS}
    return MethodMean(
        estimates=mean_estimates(results, method, mean) if estimates is None else estimates,
        relative_errors={key: ratio for key, ratio in ratios.items() if ratio},
        rbe_unstable=any(errors.rbe_unstable for errors in by_seed),
    )


def _with_leads(
    method_cells: Mapping[str, Mapping[Condition, MethodCell]], leads: Leads
) -> dict[str, dict[Condition, MethodCell]]:
    """The cells with the p-values of these leads, in place of any that they had."""

    def updated(cell: MethodCell, method: str, condition: Condition) -> MethodCell:
        estimates = dict(cell.estimates)
        for key, figure in cell.estimates.items():
            lead_p = leads.get((method, condition, key))
            if lead_p != figure.lead_p:
                estimates[key] = figure.model_copy(update={"lead_p": lead_p})
        return cell.model_copy(update={"estimates": estimates})

    return {
        method: {condition: updated(cell, method, condition) for condition, cell in cells.items()}
        for method, cells in method_cells.items()
    }


def _renamed(by_method: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {new: by_method[old] for old, new in names.items() if old in by_method}


def _with_new_names(comparison: Comparison, names: Mapping[str, str]) -> Comparison:
    return comparison.model_copy(
        update={
            "method": names[comparison.method],
            "against": names[comparison.against],
            "better": names.get(comparison.better or ""),
        }
    )
