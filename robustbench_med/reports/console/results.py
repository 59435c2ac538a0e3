"""Prints results on stdout, as tables or as JSON."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from robustbench_med.reports.console.printing import print_json, print_table
from robustbench_med.reports.console.streams import echo

if TYPE_CHECKING:
    from robustbench_med.analysis.results import Results
    from robustbench_med.analysis.rows import Row


def print_results(rows: Sequence["Row"], results: "Results", *, as_json: bool) -> None:
    """Print a row per model and condition. `results` says which metrics the table shows."""
    if as_json:
        print_json(rows)
        return
    figures: dict[str, str] = {}
    all_rows, rows = rows, [row for row in rows if not row.get("subgroup")]
    for key, title in _printed(results).items():
        floor = results.metrics[key].floor_key
        figures |= {key: title} | ({floor: "floor"} if floor else {})
    print_by_model(rows, "", {"severity": "Sev", "n": "n"}, figures, "collapsed", results.headlines.tabled)
    _print_classes(rows, results)
    if results.subgroups:
        _print_subgroups(all_rows, results)
    if results.has_thresholds:
        echo(results.notes[-1])


def _print_classes(rows: Sequence["Row"], results: "Results") -> None:
    """Print the clean figures of each class, where a headline metric is a mean of such."""
    from robustbench_med.core.console import format_value
    from robustbench_med.formats.run import with_seed

    titles = {
        key: title
        for key, title in _printed(results).items()
        if any(each.family == key for each in results.metrics.values())
    }
    for row in (each for each in rows if titles and each["corruption"] == "clean"):
        lines = [
            [
                name,
                *(
                    f"{format_value(row[f'{key}_{name}'])} {_interval(row, f'{key}_{name}')}"
                    for key in titles
                ),
            ]
            for name in results.basis.classes
            if all(f"{key}_{name}" in row for key in titles)
        ]
        header = ["Class", *titles.values()]
        print_table(
            f"{with_seed(row['model'], row['seed'])} by class, clean", header, lines, left=len(header)
        )


def _print_subgroups(rows: Sequence["Row"], results: "Results") -> None:
    """Print each subgroup under a model's first condition, and under every condition those that lag."""
    from robustbench_med.core.conditions import Condition
    from robustbench_med.core.console import format_value
    from robustbench_med.formats.run import with_seed

    def figure(row: "Row", key: str) -> list[str]:
        return [format_value(row[key]), _interval(row, key)]

    def condition(row: "Row") -> str:
        return str(Condition(row["corruption"], row["severity"]))

    def lags(row: "Row", key: str) -> bool:
        ends, sign = (row[f"gap_{key}_{end}"] for end in ("low", "high")), results.metrics[key].worse_sign
        return all(end is not None and sign * end > 0 for end in ends)

    titles = {key: results.metrics[key].title for key in results.headlines.leading}
    for model, group in groupby(
        (row for row in rows if row.get("subgroup")), lambda row: with_seed(row["model"], row["seed"])
    ):
        first = condition((own := list(group))[0])
        lines = [
            [
                row["subgroup"],
                str(row["n"]),
                *(text for key in titles for text in figure(row, key)),
                "too small" if row["too_small"] else "",
            ]
            for row in own
            if condition(row) == first
        ]
        heads = (text for title in titles.values() for text in (title, "95% interval"))
        print_table(f"{model} by subgroup, {first}", ["Subgroup", "n", *heads, ""], lines, left=1)
        worst = [
            [
                condition(row),
                title,
                row["subgroup"],
                format_value(row[key]),
                *figure(row, f"gap_{key}"),
                "clear" if lags(row, key) else "",
            ]
            for row in own
            for key, title in titles.items()
            if key in row["worst_in"] or lags(row, key)
        ]
        if worst:
            header = ["Condition", "Metric", "Subgroup", "Value", "Gap to the rest", "Corrected interval", ""]
            print_table(
                f"{model}: the worst subgroup of each column, and any that clearly lags",
                header,
                worst,
                left=3,
            )


def print_summary(results: "Results", all_rows: Sequence["Row"]) -> None:
    """Print each model's means and, where a method has several seeds, the methods'."""
    from robustbench_med.core.conditions import SWEEP

    rows = [row for row in all_rows if not row.get("subgroup")]
    ratios = {"corruption_error": "CE", "relative_corruption_error": "RelCE", "be": "BE", "rbe": "rBE"}
    known = {key: title for key, title in ratios.items() if any(row[key] is not None for row in rows)}
    print_by_model(
        rows, ", mean over severities", {"cells": "Cells"}, _printed(results) | known, "rbe_unstable"
    )
    means = {row["corruption"] for row in rows} - set(results.corruptions)
    if of_parts := [row for row in all_rows if row.get("subgroup") and row["corruption"] in means]:
        named = [row | {"corruption": f"{row['subgroup']}: {row['corruption']}"} for row in of_parts]
        models = list(dict.fromkeys((row["model"], row["seed"]) for row in rows))
        named.sort(key=lambda row: models.index((row["model"], row["seed"])))
        print_by_model(named, ", by subgroup", {"cells": "Cells"}, _printed(results))
    if SWEEP in results.corruptions and len(results.corruptions) > 1:
        echo(f"No mean over corruptions includes {SWEEP}.\n")
    if len(results.models) > len(results.methods):
        _print_method_means(results)


def _print_method_means(results: "Results") -> None:
    from robustbench_med.analysis.analysis import mean_estimates
    from robustbench_med.analysis.means import compared_means
    from robustbench_med.core.console import format_value

    titles = _printed(results)
    for mean in compared_means(results):
        lines = []
        for method, models in results.methods.items():
            estimates = mean_estimates(results, method, mean)
            cells = [
                format_value(each.mean if each else None)
                + (f" ± {each.sd:.3f}" if each and each.sd is not None else "")
                for each in map(estimates.get, titles)
            ]
            lines.append([method, str(len(models)), *cells])
        print_table(
            f"{mean.name}, ± standard deviation over seeds",
            ["Method", "Seeds", *titles.values()],
            lines,
            left=1,
        )


def _printed(results: "Results") -> dict[str, str]:
    return {key: results.metrics[key].title for key in results.headlines.printed}


def print_by_model(
    rows: Sequence["Row"],
    suffix: str,
    counts: dict[str, str],
    figures: dict[str, str],
    flag: str = "",
    with_intervals: Sequence[str] = (),
) -> None:
    """Print a table per model. `counts` and `figures` map keys to titles; `flag` is shown where true.

    The figures `with_intervals` have theirs on a line below.
    """
    from robustbench_med.core.console import format_value

    header = ["Corruption", *counts.values(), *figures.values(), ""]
    groups = [
        (key, list(group)) for key, group in groupby(rows, lambda r: (r["model"], r["seed"], r.get("method")))
    ]
    names = [key[:2] for key, _ in groups]
    for (model, seed, method), group in groups:
        lines = []
        for row in group:
            condition = row["corruption"] + "".join(
                f" ({key})" for key in ("seen", "misaligned") if row.get(key)
            )
            values = [*(f"{row[key]:.10g}" for key in counts), *(format_value(row[key]) for key in figures)]
            lines.append([condition, *values, flag if row.get(flag) else ""])
            if any(intervals := [_interval(row, key) if key in with_intervals else "" for key in figures]):
                lines.append(["  95% interval", *[""] * len(counts), *intervals, ""])
        name = method if method and names.count((model, seed)) > 1 else model
        mark = " [adapted]" if group[0].get("adapted") and "adapt=" not in name else ""
        if (threshold := group[0].get("threshold")) is not None:
            mark += f" at a threshold of {threshold:.6g}"
        print_table(
            (name if seed is None else f"{name} (seed {seed})") + mark + suffix, header, lines, left=1
        )


def _interval(row: "Row", key: str) -> str:
    from robustbench_med.core.console import format_value

    low, high = row.get(f"{key}_low"), row.get(f"{key}_high")
    return "" if low is None else f"[{format_value(low)}, {format_value(high)}]"
