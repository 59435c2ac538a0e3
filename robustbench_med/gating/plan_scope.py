"""Finds all that a plan's criterion applies to. A name that the runs do not have is an error."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from robustbench_med.analysis.results import CellResult, Results, in_reading_order
from robustbench_med.analysis.unmeasured import require_measured
from robustbench_med.core.conditions import Condition, match_corruption
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.tables import column_key
from robustbench_med.gating.changes import MethodPair, method_pairs
from robustbench_med.gating.data_sets import DataSet
from robustbench_med.gating.plan import Criterion
from robustbench_med.metrics.registry import MetricInfo, metrics_named
from robustbench_med.stats.intervals import widest_difference
from robustbench_med.views.subgroups import UNKNOWN

_WITH_SEVERITY = re.compile(r"(?P<corruption>.+?)\s+(?P<severity>\d*\.?\d+(e-?\d+)?)")


@dataclass(frozen=True)
class Target:
    """One figure that a criterion holds to its number: a metric of a method, under a condition."""

    criterion: Criterion
    data: str
    subgroup: str | None
    condition: Condition
    metric: MetricInfo
    results: Results  # on the subgroup's cases, or on all
    method: str
    pair: MethodPair | None  # with the baseline on the same cases, if the criterion has a margin

    @property
    def cells(self) -> list[CellResult]:
        """The method's cell of each seed; none if any is missing."""
        return self.results.cells(self.method, self.condition)

    @property
    def baseline_cells(self) -> list[CellResult]:
        return self.pair.baseline.cells(self.pair.baseline_method, self.condition) if self.pair else []

    @property
    def worse_sign(self) -> int:
        """The sign of a change in the metric that makes the criterion harder to meet."""
        return {"min": -1, "max": 1, "margin": self.metric.worse_sign}[self.criterion.kind]


def targets_of(criterion: Criterion, data_sets: Sequence[DataSet]) -> list[Target]:
    """Every figure that must meet a criterion, whether or not the runs have computed it."""
    data_sets = [data for data in data_sets if criterion in data.criteria]
    excluded = _excluded_subgroups(criterion, data_sets)
    targets = []
    for data in data_sets:
        conditions = _conditions(criterion, data, data_sets)
        metrics = _metrics(criterion, data)
        for side in (data.results, data.baseline if criterion.kind == "margin" else None):
            if side:
                require_measured(side, [metric.name for metric in metrics], conditions)
        for subgroup in (None, *_subgroups(criterion, data, excluded)):
            results = data.results.parts[subgroup]
            methods: dict[str, MethodPair | None] = dict.fromkeys(results.methods)
            if criterion.kind == "margin" and data.baseline:
                methods = {pair.method: pair for pair in method_pairs(results, data.baseline.parts[subgroup])}
            never_computed = {slot.model for slot in data.results.unfinished}
            methods |= dict.fromkeys(sorted(never_computed - {model.name for model in results.models}))
            targets += [
                Target(criterion, data.name, subgroup, condition, metric, results, method, methods[method])
                for method, metric, condition in product(methods, metrics, conditions)
            ]
    return targets


def conditions_of(data: DataSet) -> list[Condition]:
    """All that a data set's runs or baselines were asked for, finished or not."""
    sides = [data.results, *([data.baseline] if data.baseline else [])]
    finished = [condition for side in sides for condition in side.conditions]
    return in_reading_order([*finished, *(slot.condition for side in sides for slot in side.unfinished)])


def _conditions(criterion: Criterion, data: DataSet, data_sets: Sequence[DataSet]) -> list[Condition]:
    """The criterion's conditions on one of its data sets. One that only the others have is missing here."""
    here = conditions_of(data)
    anywhere = in_reading_order([condition for other in data_sets for condition in conditions_of(other)])
    named = []
    for text in criterion.conditions:
        matches = _conditions_named(text, anywhere)
        named += [condition for condition in matches if condition in here] or matches
    return in_reading_order(named) if criterion.conditions else here


def _conditions_named(text: str, known: Sequence[Condition]) -> list[Condition]:
    """`fog` is every severity of that corruption, and `fog 3` is one.

    A fault's number is its level. Its unit may follow, as results word it: `camera/underexposure 1.5 stops`.
    """
    as_worded = [condition for condition in known if condition.scale and str(condition) == text.strip()]
    if as_worded:
        return as_worded
    parts = _WITH_SEVERITY.fullmatch(text.strip())
    name = parts["corruption"] if parts else text
    corruptions = list(dict.fromkeys(condition.corruption for condition in known))
    corruption = match_corruption(name, corruptions)
    if corruption is None:
        raise unknown("condition", text, corruptions)
    severities = [condition for condition in known if condition.corruption == corruption]
    matches = [
        condition for condition in severities if not parts or condition.severity == float(parts["severity"])
    ]
    if not matches:
        raise unknown("condition", text, map(str, severities))
    return matches


def _metrics(criterion: Criterion, data: DataSet) -> list[MetricInfo]:
    """The criterion's metric or, for a name such as `recall`, that of every class."""
    metrics = metrics_named([criterion.metric], data.results.metrics, "metric")
    if criterion.metric == "answered":  # the share of all the cases can hide that of a rare class
        metrics += [metric for metric in data.results.metrics.values() if metric.family == "answered"]
    for metric in metrics:
        if not metric.has_interval:
            raise InputError(f"{metric.name} has no confidence interval, so a plan cannot judge it.")
        _check_number(criterion, metric)
        if criterion.kind == "margin" and metric.ideal is not None:
            raise InputError(
                f"{metric.name} can be too high and too low, so it has no margin. Give one criterion with a "
                "min, and one with a max."
            )
        is_paired_net_benefit = criterion.kind == "margin" and (metric.family or metric.name) == "net_benefit"
        if is_paired_net_benefit and len(_thresholds(data)) > 1:
            raise InputError("Net benefit can be compared only at one threshold. Give it a min instead.")
    return metrics


def _thresholds(data: DataSet) -> set[object]:
    models = [model for side in (data.results, data.baseline) if side for model in side.models]
    return {(model.threshold, *sorted(model.thresholds.items())) for model in models}


def _check_number(criterion: Criterion, metric: MetricInfo) -> None:
    """Refuse a number that decides the outcome whatever the model does, as one that is meant in percent."""
    lowest, highest = (0, widest_difference(metric.range)) if criterion.kind == "margin" else metric.range
    is_too_low = lowest is not None and criterion.number <= lowest and criterion.kind != "margin"
    if is_too_low or (highest is not None and criterion.number >= highest):
        raise InputError(
            f"{criterion.kind} = {criterion.number:g} is at or beyond the end of what {metric.name} can be, "
            "so no data could change the outcome. Give a share, not a percentage."
        )


def _excluded_subgroups(criterion: Criterion, data_sets: Sequence[DataSet]) -> set[str]:
    """The names of `exclude`, as the results spell them. A plan may exclude unknowns that never occur."""
    present = [name for data in data_sets for text in criterion.by for name in data.subgroups[text]]
    known = list(dict.fromkeys([*present, *(f"{column}={UNKNOWN}" for column in criterion.columns)]))
    excluded = set()
    for text in criterion.exclude:
        column, _, value = text.partition("=")
        wanted = f"{column_key(column)}={value.strip()}".casefold()
        matches = [name for name in known if name.casefold() == wanted]
        if not matches:
            raise unknown("subgroup", text, known)
        excluded.update(matches)
    return excluded


def _subgroups(criterion: Criterion, data: DataSet, excluded: set[str]) -> Iterator[str]:
    for text in criterion.by:
        kept = [name for name in data.subgroups[text] if name not in excluded]
        if not kept:
            raise InputError(
                f"by = '{text}' matches nothing in {data.name}, since `exclude` has all of its subgroups: "
                f"{listing(data.subgroups[text])}."
            )
        yield from kept
