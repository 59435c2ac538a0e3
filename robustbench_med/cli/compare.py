"""`robustmed compare`."""

from itertools import groupby
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_json, print_table


@click.command("compare")
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--against", metavar="METHOD", help="Compare the others with this one. Default: every pair.")
@click.option(
    "--metric", metavar="A,B", help="Default: the headline ones.", **options.comma_list(click.STRING)
)
@click.option(
    "--corruption", metavar="A,B", help="Only these, and their mean.", **options.comma_list(click.STRING)
)
@options.view_options
@options.json_option
def command(
    runs: tuple[Path, ...],
    against: str | None,
    metric: tuple[str, ...] | None,
    corruption: tuple[str, ...] | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Paired differences between methods, with intervals over test images and seeds.

    A RUN may also be a predictions file of the same images.
    """
    from robustbench_med.analysis.commands import compare_runs
    from robustbench_med.core.console import format_value

    results, rows = compare_runs(runs, options.take_views(settings), metric or (), against, corruption or ())
    if as_json:
        print_json(rows)
        return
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
