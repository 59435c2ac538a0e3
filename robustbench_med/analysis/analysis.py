"""The whole analysis of some runs. Saved as analysis.json, it is all that a report needs."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from robustbench_med.analysis.comparisons import Comparison
from robustbench_med.analysis.external import External
from robustbench_med.analysis.leads import MOST_FOR_ALL_PAIRS, Leads, comparisons_for_report, leads_of
from robustbench_med.analysis.means import IMAGENET_C, OTHERS, Mean, benchmark_of, compared_means, mean_of_all
from robustbench_med.analysis.over_seeds import Estimate, estimate, over_seeds
from robustbench_med.analysis.presentation import Presentation
from robustbench_med.analysis.relative_errors import RATIOS, Yardsticks
from robustbench_med.analysis.results import Results
from robustbench_med.analysis.subgroups import SubgroupCell, subgroup_cells
from robustbench_med.analysis.verdict import Verdict
from robustbench_med.core.conditions import Condition, StoredCondition
from robustbench_med.core.console import note
from robustbench_med.core.storage import Record, parse_record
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
    subgroups: dict[str, dict[StoredCondition, dict[str, SubgroupCell]]] = Field(
        default={}
    )  # by method first
    external: tuple[External, ...] = ()

    @classmethod
    def load(cls, path: Path) -> "Analysis":
        analysis = parse_record(cls, path.read_bytes(), FORMAT_VERSION, path)
        return _from_format_1(analysis) if analysis.format_version == 1 else analysis

    def saved(self) -> bytes:
        """The content of analysis.json."""
        return self.model_dump_json().encode()

    @property
    def methods(self) -> list[str]:
        return list(self.method_cells)

    def shown_metrics(self, *default: str) -> Sequence[str]:
        """The metrics that the author chose, else these, else the two leading ones."""
        return self.presentation.metrics or default or self.results.headlines.leading

    def estimate(self, method: str, under: Condition | Mean, key: str) -> Estimate | None:
        """A method's figure; None if it is undefined, or was not evaluated with every seed."""
        if isinstance(under, Mean):
            return self.method_means[method][under.name].estimates.get(key)
        cell = self.method_cells[method].get(under)
        return cell.estimates.get(key) if cell else None

    def over_severities(self, method: str, severities: Sequence[Condition], key: str) -> Estimate | None:
        """A method's mean over one corruption's severities, without its spread."""
        found = [self.estimate(method, each, key) for each in severities]
        mean = mean_of_all(each.mean if each else None for each in found)
        return None if mean is None else Estimate(mean=mean, seen=any(each and each.seen for each in found))

    def has_collapsed(self, method: str, under: Condition | Mean | Sequence[Condition]) -> bool:
        """Whether a method predicts nearly one class under a condition, or under at least half of several."""
        conditions = (
            [under]
            if isinstance(under, Condition)
            else under.conditions
            if isinstance(under, Mean)
            else under
        )
        cells = [self.method_cells[method].get(each) for each in conditions]
        return 2 * sum(bool(cell and cell.collapsed) for cell in cells) >= len(cells) > 0

    def arranged(self, names: Mapping[str, str]) -> "Analysis":
        """The analysis of just these methods, in this order, each under its new name. No mean changes."""
        if list(names.items()) == [(each, each) for each in self.methods]:
            return self
        results = self.results.arranged(names)
        comparisons = [
            each.model_copy(
                update={
                    "method": names[each.method],
                    "against": names[each.against],
                    "better": names.get(each.better or ""),
                }
            )
            for each in self.comparisons
            if each.method in names and each.against in names
        ]
        cells = {new: self.method_cells[old] for old, new in names.items()}
        if self.comparisons and self.reference is None:
            leads = leads_of(results, comparisons)
            cells = {
                m: {c: _with_leads(cell, m, c, leads) for c, cell in own.items()} for m, own in cells.items()
            }
        return self.model_copy(
            update={
                "results": results,
                "against": names.get(self.against or "", self.against),
                "reference": names.get(self.reference or "", self.reference),
                "method_cells": cells,
                "subgroups": _renamed(self.subgroups, names),
                "external": tuple(
                    e.model_copy(update={"cells": _renamed(e.cells, names)}) for e in self.external
                ),
                "method_means": {new: self.method_means[old] for old, new in names.items()},
                "comparisons": tuple(comparisons),
            }
        )

    def relative_to(self, against: str | None) -> "Analysis":
        """The same analysis with mCE relative to another method."""
        against = against and (self.results.method_named(against) or against)
        yardsticks = Yardsticks(self.results, against)
        method_means = {
            method: {
                mean.name: _method_mean(self.results, method, mean, own[mean.name].estimates, yardsticks)
                for mean in self.means
            }
            for method, own in self.method_means.items()
        }
        return self.model_copy(update={"against": against, "method_means": method_means})


def analyse(results: Results, against: str | None = None, stored_leads: Leads | None = None) -> Analysis:
    """Analyse results by method. Those of a results.csv cannot be tested again, and bring `stored_leads`.

    mCE is relative to `against` or else to a method called `baseline`.
    """
    methods = results.methods
    if against is None and len(methods) > 1:
        against = results.method_named("baseline")
    elif against is not None:
        against = results.method_named(against) or against
    comparisons, reference = [], None
    if stored_leads is None and len(methods) > 1:
        if len(methods) > MOST_FOR_ALL_PAIRS:
            reference = against if against in methods else next(iter(methods))
            note(f"Of {len(methods)} methods, each is tested against {reference}. --against chooses.")
        comparisons = comparisons_for_report(results, reference)
    leads = leads_of(results, comparisons) if stored_leads is None else stored_leads
    means, yardsticks = compared_means(results), Yardsticks(results, against)
    return Analysis(
        results=results,
        against=against,
        means=tuple(means),
        method_cells={
            method: {
                c: _method_cell(results, method, c, leads)
                for c in results.conditions
                if results.cells(method, c)
            }
            for method in methods
        },
        method_means={
            method: {
                m.name: _method_mean(results, method, m, mean_estimates(results, method, m), yardsticks)
                for m in means
            }
            for method in methods
        },
        comparisons=tuple(comparisons),
        reference=reference,
        subgroup_sizes={name: part.basis.n for name, part in results.subgroups.items()},
        subgroups={
            method: {
                c: subgroup_cells(results, models, c) for c in results.conditions if results.cells(method, c)
            }
            for method, models in methods.items()
            if results.subgroups
        },
        date=date.today().isoformat(),
    )


def _from_format_1(analysis: Analysis) -> Analysis:
    """Mend what format 1 got wrong, as far as that needs no predictions.

    Beside a list of MedMNIST-C, its `mean` was of the other corruptions alone. Its ratios could divide by
    noise, or by AlexNet's error on all classes.
    """
    unlisted = {benchmark_of(own) for mean in analysis.means if not mean.benchmark for own in mean.conditions}
    benchmark = ""  # what the old `mean` really covered
    if any(mean.benchmark for mean in analysis.means):
        benchmark = IMAGENET_C if unlisted == {IMAGENET_C} else OTHERS
    means = {
        mean.name: mean.model_copy(update={"benchmark": mean.benchmark or benchmark})
        for mean in analysis.means
    }
    renamed = analysis.model_copy(
        update={
            "format_version": FORMAT_VERSION,
            "means": tuple(means.values()),
            "method_means": {
                method: {means[name].name: figures for name, figures in own.items()}
                for method, own in analysis.method_means.items()
            },
            "comparisons": tuple(
                test.model_copy(update={"mean": means[test.mean].name}) if test.mean else test
                for test in analysis.comparisons
            ),
        }
    )
    renamed = _with_overall_means(renamed) if benchmark else renamed
    can_be_redone = analysis.against is None or analysis.against in analysis.methods
    return renamed.relative_to(analysis.against) if can_be_redone else renamed


def _with_overall_means(analysis: Analysis) -> Analysis:
    """Add the means over all benchmarks that it lacks. From saved cells, they have no interval or test."""
    results, yardsticks = analysis.results, Yardsticks(analysis.results, None)
    overall = [mean for mean in compared_means(results) if not mean.benchmark]
    method_means = {
        method: {
            mean.name: _method_mean(results, method, mean, mean_estimates(results, method, mean), yardsticks)
            for mean in overall
        }
        | saved
        for method, saved in analysis.method_means.items()
    }
    return analysis.model_copy(update={"means": (*overall, *analysis.means), "method_means": method_means})


def _renamed(by_method: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {new: by_method[old] for old, new in names.items() if old in by_method}


def mean_estimates(results: Results, method: str, mean: Mean) -> dict[str, Estimate]:
    """A method's mean under corruption of each metric, over its seeds."""
    models = results.methods[method]
    return over_seeds(
        [mean.of(model) for model in models], results.metrics, seen=any(map(mean.seen_by, models))
    )


def _method_cell(results: Results, method: str, condition: Condition, leads: Leads) -> MethodCell:
    cells = results.cells(method, condition)
    estimates = over_seeds(cells, results.metrics, seen=any(cell.seen for cell in cells))
    curves = [cell.curves for cell in cells if cell.curves]
    cell = MethodCell(
        estimates=estimates,
        collapsed=any(cell.collapse for cell in cells),
        curves=Curves.mean(curves) if curves else None,
    )
    return _with_leads(cell, method, condition, leads)


def _with_leads(cell: MethodCell, method: str, condition: Condition, leads: Leads) -> MethodCell:
    estimates = {
        key: each
        if (p := leads.get((method, condition, key))) == each.lead_p
        else each.model_copy(update={"lead_p": p})
        for key, each in cell.estimates.items()
    }
    return cell.model_copy(update={"estimates": estimates})


def _method_mean(
    results: Results, method: str, mean: Mean, estimates: dict[str, Estimate], yardsticks: Yardsticks
) -> MethodMean:
    models = results.methods[method]
    errors, seen = [yardsticks.of_mean(model, mean) for model in models], any(map(mean.seen_by, models))
    ratios = {key: estimate([getattr(each, key) for each in errors], seen=seen) for key in RATIOS}
    return MethodMean(
        estimates=estimates,
        relative_errors={key: each for key, each in ratios.items() if each},
        rbe_unstable=any(each.rbe_unstable for each in errors),
    )
