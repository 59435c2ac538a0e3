"""Results as the rows that JSON, DataFrames and results.csv have. The keys are part of the contract."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from robustbench_med.analysis.comparisons import Comparison
from robustbench_med.analysis.means import Mean
from robustbench_med.analysis.results import Figures, ModelResults, Results, in_reading_order
from robustbench_med.analysis.subgroups import SubgroupCell, subgroup_cells
from robustbench_med.analysis.summaries import Summary
from robustbench_med.core.conditions import SWEEP, Condition
from robustbench_med.core.console import quietly
from robustbench_med.core.errors import warn
from robustbench_med.metrics.registry import MetricInfo

Row = dict[str, Any]


def bound_keys(metric: str) -> tuple[str, str]:
    """The keys of the lower and the upper end of a metric's interval."""
    return f"{metric}_low", f"{metric}_high"


def figure_columns(figures: Figures, metrics: Mapping[str, MetricInfo]) -> Row:
    """Each metric, followed by its bounds and its floor where it has them."""
    row: Row = {}
    for key, metric in metrics.items():
        row[key] = figures.values[key]
        if metric.has_interval and metrics.keys().isdisjoint(bound_keys(key)):
            row |= zip(bound_keys(key), figures.intervals.get(key, (None, None)), strict=True)
        if metric.floor_key:
            row[metric.floor_key] = figures.values.get(metric.floor_key)
    return row


def cell_row(results: Results, model: ModelResults, condition: Condition) -> Row:
    """The row of one model under one condition."""
    cell = model.cells[condition]
    row = {**dict(model.slot(condition)), "n": results.basis.n, **figure_columns(cell, results.metrics)}
    row |= {} if model.threshold is None else {"threshold": model.threshold}
    row |= {"misaligned": results.is_misaligned(condition.corruption)} if results.headlines.misaligned else {}
    return row | {"collapsed": cell.collapse is not None, "seen": cell.seen, "adapted": model.adapted}


def result_rows(results: Results, conditions: Sequence[Condition] | None = None) -> list[Row]:
    """A row per model and condition, with the conditions in the results' order unless one is given."""
    for key in results.metrics:
        if taken := results.metrics.keys() & set(bound_keys(key)):
            warn(f"{min(taken)} is another class's value, so {key} is given without its interval.")
    order = conditions or results.conditions
    return [
        row
        for place, model in enumerate(results.models)
        for each in order
        if each in model.cells
        for row in _with_subgroups(results, place, each)
    ]


def _with_subgroups(results: Results, place: int, condition: Condition) -> list[Row]:
    """A model's row for all the images, and one for each subgroup, with its gaps in the headline metrics."""
    model = results.models[place]
    row = cell_row(results, model, condition)
    if not results.subgroups:
        return [row]
    cells = subgroup_cells(results, [model], condition)
    return [
        row | {"subgroup": None} | subgroup_columns(results, None),
        *(
            cell_row(part, part.models[place], condition)
            | {"subgroup": name}
            | subgroup_columns(results, cells[name])
            for name, part in results.subgroups.items()
        ),
    ]


def subgroup_columns(results: Results, cell: SubgroupCell | None) -> Row:
    """The keys that only a subgroup's row fills."""
    row: Row = {"too_small": bool(cell and cell.too_small), "worst_in": list(cell.worst_in) if cell else []}
    for key in results.headlines.compared:
        gap = cell.gaps.get(key) if cell else None
        row[f"gap_{key}"] = gap and gap.difference
        row |= zip(bound_keys(f"gap_{key}"), (gap and gap.interval) or (None, None), strict=True)
    return row


def for_each_part(results: Results, rows_of: Callable[[Results], list[Row]]) -> list[Row]:
    """The rows for all the images and, with the key `subgroup`, those for any subgroups."""
    rows = rows_of(results)
    if not results.subgroups:
        return rows
    with quietly():  # all was said of the whole
        parts = [
            row | {"subgroup": name} for name, part in results.subgroups.items() for row in rows_of(part)
        ]
    return [*(row | {"subgroup": None} for row in rows), *parts]


def merged_rows(all_results: Iterable[Results]) -> list[Row]:
    """The rows of results that need not be of the same images, with each model's rows together."""
    rows = [row for results in all_results for row in result_rows(results)]
    models = list(dict.fromkeys((row["model"], row["seed"]) for row in rows))
    conditions = in_reading_order([Condition(row["corruption"], row["severity"]) for row in rows])
    return sorted(
        rows,
        key=lambda r: (
            models.index((r["model"], r["seed"])),
            conditions.index(Condition(r["corruption"], r["severity"])),
        ),
    )


def summary_rows(results: Results, summaries: Iterable[Summary]) -> list[Row]:
    """A row per model and corruption or mean, which names the conditions that it is over."""
    return [
        {"method": each.model.method, "model": each.model.name, "seed": each.model.seed}
        | {"corruption": each.name, "cells": len(each.mean.conditions)}
        | figure_columns(each.figures, results.metrics)
        | each.relative.model_dump()
        | {"seen": each.mean.seen_by(each.model), "adapted": each.model.adapted}
        | {"conditions": [c.key for c in each.mean.conditions]}
        for each in summaries
    ]


def comparison_rows(comparisons: Iterable[Comparison], means: Sequence[Mean]) -> list[Row]:
    """A row per comparison. Where there is one benchmark, its means need no prefix: `mean`."""
    by_name = {mean.name: mean for mean in means}
    alone = len({mean.benchmark for mean in means} - {SWEEP}) == 1
    rows = []
    for each in comparisons:
        mean, (low, high) = by_name.get(each.mean or ""), each.interval or (None, None)
        if mean:
            corruption, severity, over = (
                mean.kind if alone else mean.name,
                0.0,
                [c.key for c in mean.conditions],
            )
        else:
            assert each.condition is not None
            (corruption, severity), over = each.condition, [each.condition.key]
        rows.append(
            {"model": each.method, "against": each.against, "metric": each.metric}
            | {"corruption": corruption, "severity": severity or 0}
            | {"value": each.value, "against_value": each.against_value, "difference": each.difference}
            | {"difference_low": low, "difference_high": high}
            | each.model_dump(include={"p", "p_holm", "better", "counts_seeds", "too_few_seeds", "seen"})
            | {"adapted": each.adapted, "disagreement": each.disagreement, "conditions": over}
        )
    return rows
