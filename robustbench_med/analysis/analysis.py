"""The whole analysis of some runs. Saved as analysis.json, it is all that a report needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from robustbench_med.analysis.comparisons import Comparison, compare
from robustbench_med.analysis.means import Mean, compared_means
from robustbench_med.analysis.over_seeds import Estimate, estimate, over_seeds
from robustbench_med.analysis.relative_errors import RATIOS, Yardsticks
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import Condition, StoredCondition
from robustbench_med.core.storage import Record, parse_record
from robustbench_med.metrics.curves import Curves

FORMAT_VERSION = 1
Leads = Mapping[tuple[str, Condition, str], float]  # p-values by method, condition and metric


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

    @classmethod
    def load(cls, path: Path) -> "Analysis":
        return parse_record(cls, path.read_bytes(), FORMAT_VERSION, path)

    def saved(self) -> bytes:
        """The content of analysis.json."""
        return self.model_dump_json().encode()

    @property
    def methods(self) -> list[str]:
        return list(self.method_cells)

    def estimate(self, method: str, under: Condition | Mean, key: str) -> Estimate | None:
        """A method's figure; None if it is undefined, or was not evaluated with every seed."""
        if isinstance(under, Mean):
            return self.method_means[method][under.name].estimates.get(key)
        cell = self.method_cells[method].get(under)
        return cell.estimates.get(key) if cell else None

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
    comparisons = []
    if stored_leads is None and len(methods) > 1:
        comparisons = compare(
            results, [k for k, each in results.metrics.items() if each.has_interval and not each.family]
        )
    leads = _leads(results, comparisons) if stored_leads is None else stored_leads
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
    )


def mean_estimates(results: Results, method: str, mean: Mean) -> dict[str, Estimate]:
    """A method's mean under corruption of each metric, over its seeds."""
    models = results.methods[method]
    return over_seeds(
        [mean.of(model) for model in models], results.metrics, seen=any(map(mean.seen_by, models))
    )


def _method_cell(results: Results, method: str, condition: Condition, leads: Leads) -> MethodCell:
    cells = results.cells(method, condition)
    estimates = over_seeds(cells, results.metrics, seen=any(cell.seen for cell in cells))
    for key, each in estimates.items():
        if (lead_p := leads.get((method, condition, key))) is not None:
            estimates[key] = each.model_copy(update={"lead_p": lead_p})
    curves = [cell.curves for cell in cells if cell.curves]
    return MethodCell(
        estimates=estimates,
        collapsed=any(cell.collapse for cell in cells),
        curves=Curves.mean(curves) if curves else None,
    )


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


def _leads(results: Results, comparisons: Sequence[Comparison]) -> Leads:
    """For the method that no other is ahead of, its largest corrected p-value against any of them."""
    p_values, behind = defaultdict(list), set()
    for each in comparisons:
        if each.condition is None or each.difference is None:
            continue
        first_is_ahead = results.metrics[each.metric].worse_sign * each.difference < 0
        ahead, other = (each.method, each.against) if first_is_ahead else (each.against, each.method)
        p_values[ahead, each.condition, each.metric].append(1.0 if each.p_holm is None else each.p_holm)
        behind.add((other, each.condition, each.metric))
    return {key: max(values) for key, values in p_values.items() if key not in behind}
