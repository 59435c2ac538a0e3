"""The tables of a report, each within the paper's width."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean, kept_apart, without_overall
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition
from robustbench_med.core.errors import listing
from robustbench_med.reports import wording
from robustbench_med.reports.latex import clinical_tables, settings_tables
from robustbench_med.reports.latex.table_layout import Block, Column, Entry, Table
from robustbench_med.reports.latex.table_parts import (
    Captioned,
    badness_of,
    figures_under,
    metric_columns,
    ranked,
    rows_of,
)

_RATIO_TITLES = {"corruption_error": "mCE", "relative_corruption_error": "Rel. mCE", "be": "BE", "rbe": "rBE"}


def paper_tables(analysis: Analysis) -> dict[str, str]:
    """LaTeX by file name, for each table that the results can fill."""
    makers: dict[str, Callable[[Analysis], Captioned | None]] = {
        "corruptions": _corruptions,
        "clean": _clean,
        "summary": _summary,
        "robustness": _robustness,
        "sweep": _sweep,
        "operating-point": clinical_tables.operating_point,
        "subgroups": clinical_tables.subgroups,
        "external": clinical_tables.external,
        "ablation": settings_tables.ablation,
        "sensitivity": settings_tables.sensitivity,
        "cost": settings_tables.cost,
    }
    return {f"{name}.tex": made.source(analysis) for name, make in makers.items() if (made := make(analysis))}


def _block_per_metric(
    analysis: Analysis, columns_of: Callable[[str], Sequence[Sequence[Entry]]]
) -> list[Block]:
    """A block of the methods for each metric or, for one method, a row."""
    metrics = [analysis.results.metrics[key] for key in analysis.shown_metrics()]
    if len(analysis.methods) == 1:
        return [
            Block("", [row for each in metrics for row in rows_of([each.heading], columns_of(each.name))])
        ]
    return [
        Block(
            f"{wording.spelled_out(each)} {each.arrow}",
            rows_of(analysis.methods, columns_of(each.name)),
        )
        for each in metrics
    ]


def _of_whom(analysis: Analysis) -> str:
    return f" of {analysis.methods[0]}" if len(analysis.methods) == 1 else ""


def _severities(conditions: Sequence[Condition]) -> str:
    """The severities in words, if every corruption has the same."""
    by_name = Mean(conditions=tuple(conditions)).by_corruption
    steps = {tuple(f"{each.severity:g}" for each in own) for own in by_name.values()}
    if len(steps) > 1:
        return "the severities evaluated"
    return f"severit{'ies' if len(conditions) > len(by_name) else 'y'} {listing(steps.pop())}"


def _corruptions(analysis: Analysis) -> Captioned | None:
    """Methods × corruptions, each the mean over its severities, between the clean figure and the means."""
    methods, results = analysis.methods, analysis.results
    if not (means := [mean for mean in kept_apart(analysis.means) if mean.benchmark != SWEEP]):
        return None
    places: list[tuple[Column, Condition | Mean | list[Condition]]] = []
    if CLEAN in results.conditions:
        places.append((Column("Clean"), CLEAN))
    parts = without_overall(means)
    for mean in parts:
        kind = mean.kind.partition("-")[2]
        group = f"{kind} {wording.benchmark_title(mean.benchmark)}".strip() if len(means) > 1 else ""
        group = wording.capitalised(group) if kind else group
        places += [
            (Column(wording.corruption_title(name, short=True), group), own)
            for name, own in mean.by_corruption.items()
        ]
        if len(mean.by_corruption) > 1:
            places.append((Column("Mean", group), mean))
    for mean in (overall for overall in means if overall not in parts):
        places.append((Column(wording.capitalised(mean.kind.partition("-")[2] or "mean"), "All"), mean))

    def column(under: Condition | Mean | list[Condition], key: str) -> list[Entry]:
        if not isinstance(under, list):
            return [
                replace(each, marks=each.marks.strip("*"))
                for each in figures_under(analysis, methods, under, key)
            ]
        estimates = [analysis.over_severities(method, under, key) for method in methods]
        collapsed = [analysis.has_collapsed(method, under) for method in methods]
        return ranked(estimates, badness_of(analysis, key), collapsed)

    blocks = _block_per_metric(analysis, lambda key: [column(under, key) for _, under in places])
    table = Table("corruptions", "Method" if len(methods) > 1 else "", [each for each, _ in places], blocks)
    scope = wording.under(means[0]) if len(means) == 1 and means[0].benchmark else "by corruption"
    severities = _severities([condition for mean in parts for condition in mean.conditions])
    over = f"at {severities}" if severities.startswith("severity") else f"averaged over {severities}"
    comments = [*wording.what_means_are_over(results, means), *wording.seen_notes(results)]
    return Captioned(table.without_deviations(), f"Results{_of_whom(analysis)} {scope}, {over}.", comments)


def _clean(analysis: Analysis) -> Captioned | None:
    if not (methods := [method for method, cells in analysis.method_cells.items() if CLEAN in cells]):
        return None
    headlines = analysis.results.headlines
    metrics = analysis.shown_metrics(*headlines.tabled, headlines.loss)
    rows = rows_of(methods, [figures_under(analysis, methods, CLEAN, key) for key in metrics])
    subject = "Results on clean images."
    for metric in (analysis.results.metrics[key] for key in metrics):
        floors = [each.mean for m in methods if (each := analysis.estimate(m, CLEAN, metric.floor_key or ""))]
        if floors:
            span = "–".join(dict.fromkeys(f"{each:.3f}" for each in (min(floors), max(floors))))
            subject += f" Perfect calibration would show an {metric.title} of {span}."
    return Captioned(Table("clean", "Method", metric_columns(analysis, metrics), [Block("", rows)]), subject)


def _robustness(analysis: Analysis) -> Captioned | None:
    """Each condition's figures: a block for each corruption, and the severities side by side."""
    methods, results = analysis.methods, analysis.results
    if not (names := [name for name in results.corruptions if name != SWEEP]):
        return None
    steps = sorted({each.severity for name in names for each in results.conditions_of(name)})
    places = [(key, step) for key in analysis.shown_metrics() for step in steps]
    figures = {
        wording.corruption_title(name): [
            figures_under(analysis, methods, Condition(name, step), key) for key, step in places
        ]
        for name in names
    }
    blocks = [Block(title, rows_of(methods, columns)) for title, columns in figures.items()]
    if len(methods) == 1:
        blocks = [Block("", [(block.heading, block.rows[0][1]) for block in blocks])]
    columns = [Column(f"{step:g}", results.metrics[key].heading) for key, step in places]
    subject = f"Results{_of_whom(analysis)} by corruption and severity."
    table = Table("robustness", "Severity", columns, blocks)
    return Captioned(table, subject, wording.seen_notes(results), may_drop_deviations=True)


def _sweep(analysis: Analysis) -> Captioned | None:
    results = analysis.results
    if not (sigmas := results.conditions_of(SWEEP)):
        return None
    conditions = [CLEAN, *sigmas] if CLEAN in results.conditions else sigmas
    blocks = _block_per_metric(
        analysis, lambda key: [figures_under(analysis, analysis.methods, each, key) for each in conditions]
    )
    table = Table("sweep", "σ", [Column(f"{each.severity:g}") for each in conditions], blocks)
    subject = f"Results{_of_whom(analysis)} under Gaussian noise, with σ on the 0–1 scale."
    return Captioned(table, subject, wording.seen_notes(results), may_drop_deviations=True)


def _summary(analysis: Analysis) -> Captioned | None:
    methods, by_method, results = analysis.methods, analysis.method_means, analysis.results
    # A mean of seen and unseen corruptions together is kept only for BE, which is defined so.
    means = [
        mean
        for mean in analysis.means
        if mean.benchmark != SWEEP
        and (mean in kept_apart(analysis.means) or "be" in by_method[methods[0]][mean.name].relative_errors)
    ]
    if not (shown := [by_method[method][mean.name] for method in methods for mean in means]):
        return None
    ratios = [key for key in _RATIO_TITLES if any(key in each.relative_errors for each in shown)]
    tabled = results.headlines.tabled
    metrics = analysis.shown_metrics(*((tabled[0], *tabled[2:]) if ratios else tabled))
    blocks = []
    for mean in means:
        collapsed = [analysis.has_collapsed(method, mean) for method in methods]
        columns = [figures_under(analysis, methods, mean, key) for key in metrics]
        columns += [
            ranked(
                [by_method[m][mean.name].relative_errors.get(key) for m in methods], operator.pos, collapsed
            )
            for key in ratios
        ]
        conditions = wording.counted(len(mean.conditions), "condition")
        heading = f"{wording.capitalised(wording.under(mean))} ({conditions})"
        blocks.append(Block(heading if len(means) > 1 else "", rows_of(methods, columns)))
    scope = (
        f" {wording.under(means[0])}, over {wording.counted(len(means[0].conditions), 'condition')}"
        if len(means) == 1
        else ""
    )
    subject = [f"Means{scope}."]
    if any(mean.kind == "mean-seen" for mean in means):
        subject.append("Seen are those that any method saw.")
    if "corruption_error" in ratios:
        subject.append(f"mCE is relative to {analysis.against}.")
    if "be" in ratios:
        unstable = any(each.rbe_unstable for each in shown)
        subject.append(f"BE and rBE are relative to AlexNet{'; rBE is unstable' if unstable else ''}.")
    heads = [*metric_columns(analysis, metrics), *(Column(f"{_RATIO_TITLES[key]} ↓") for key in ratios)]
    comments = [
        "Means are over severities, then over corruptions.",
        *wording.what_means_are_over(results, means),
    ]
    return Captioned(
        Table("summary", "Method", heads, blocks),
        " ".join(subject),
        [*comments, *wording.seen_notes(results)],
    )
