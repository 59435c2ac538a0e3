"""Prints the paired differences between methods."""

from collections.abc import Sequence
from itertools import groupby

from robustbench_med.analysis.results import Results
from robustbench_med.analysis.rows import Row
from robustbench_med.reports.console.printing import print_table
from robustbench_med.reports.console.streams import echo


def print_comparison(results: Results, rows: Sequence[Row], against: str | None, *, in_full: bool) -> None:
    """Print an overview of the methods and, if `in_full`, each pair under each condition."""
    by_part = {name: [row for row in rows if row.get("subgroup") == name] for name in results.parts}
    for name, own in by_part.items():
        echo(f"{name} ({results.parts[name].basis.n:,} images)\n" if name else "", nl=False)
        _print_overview(results.parts[name], own, against)
        if in_full:
            _print_pairs(results, own)
    if not in_full:
        echo("For each pair and condition, with intervals, add --all, --metric or --corruption.")


def _print_overview(results: Results, rows: Sequence[Row], against: str | None) -> None:
    """Print a row per method: its clean and mean figures, and how they differ from one method's."""
    from robustbench_med.core.console import format_value

    reference = results.method_named(against or "baseline") or next(iter(results.methods))
    own = [row for row in rows if reference in (row["model"], row["against"])]
    metrics = list(dict.fromkeys(row["metric"] for row in own))
    leading = [key for key in results.headlines.leading if key in metrics]
    metrics = leading if len(metrics) > 2 and len(leading) == 2 else metrics[:2]
    places = list(dict.fromkeys((row["corruption"], row["severity"]) for row in own))
    overall = [each for each in places if not each[1]]  # clean images and the means have no severity
    overall = (
        places
        if len(places) <= 2
        else [(name, 0) for name, _ in overall if (f"{name}-seen", 0) not in overall]
    )
    columns = [(*place, key) for place in overall or places[:1] for key in metrics]
    cells: dict[str, dict[tuple[str, float, str], str]] = {method: {} for method in results.methods}
    for row in own:
        column = row["corruption"], row["severity"], row["metric"]
        if row["value"] is None or column not in columns:
            continue
        values = {row["model"]: row["value"], row["against"]: row["against_value"]}
        (method,) = values.keys() - {reference}
        mark = "*" if row["better"] else "?" if row["too_few_seeds"] else " "
        cells[reference][column] = format_value(values[reference])
        cells[method][column] = (
            f"{format_value(values[method])} ({values[method] - values[reference]:+z.3f}){mark}"
        )
    header = [
        "Method",
        *(
            f"{results.metrics[key].heading}\n{name}{f' {step:g}' if step else ''}"
            for name, step, key in columns
        ),
    ]
    collapsed = {
        model.method for model in results.models if any(cell.collapse for cell in model.cells.values())
    }
    lines = [
        [m + (" †" if m in collapsed else ""), *(cells[m].get(each, "n/a") for each in columns)]
        for m in cells
    ]
    print_table(
        f"Each method, and in brackets its difference from {reference}", header, lines, left=len(header)
    )
    marks = ["* significant at 5%", "? too few seeds to tell"]
    echo(
        "; ".join([*marks, *(["† predicts nearly one class under some condition"] if collapsed else [])])
        + ".\n"
    )


def _print_pairs(results: Results, rows: Sequence[Row]) -> None:
    from robustbench_med.core.console import format_value

    figures = (
        "value",
        "against_value",
        "difference",
        "difference_low",
        "difference_high",
        "p_holm",
        "disagreement",
    )
    header = [
        "Corruption",
        "Sev",
        "First",
        "Second",
        "Diff",
        "95% low",
        "high",
        "p (Holm)",
        "Disagree",
        "Better",
    ]
    for (first, second, name), group in groupby(
        rows, lambda row: (row["model"], row["against"], row["metric"])
    ):
        lines = [
            [
                row["corruption"] + (" (seen)" if row["seen"] else ""),
                f"{row['severity']:g}",
                *(format_value(row[key]) for key in figures),
                row["better"] or ("too few seeds to tell" if row["too_few_seeds"] else ""),
            ]
            for row in group
        ]
        print_table(f"{results.metrics[name].title}: {first} − {second}", header, lines, left=1)
