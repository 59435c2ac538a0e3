"""`robustmed compare`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.printing import print_json


@click.command("compare", cls=Command)
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--against", metavar="METHOD", help="Compare the others with this one. Default: every pair.")
@click.option(
    "--metric", metavar="A,B", help="Default: the headline ones.", **options.comma_list(click.STRING)
)
@click.option(
    "--corruption", metavar="A,B", help="Only these, and their mean.", **options.comma_list(click.STRING)
)
@click.option("--all", "in_full", is_flag=True, help="Also print each pair under each condition.")
@options.view_options
@options.json_option
def command(
    runs: tuple[Path, ...],
    against: str | None,
    metric: tuple[str, ...] | None,
    corruption: tuple[str, ...] | None,
    in_full: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Paired differences between methods, with intervals over test images and seeds.

    A RUN may also be a predictions file of the same images.
    """
    from robustbench_med.analysis.commands import compare_runs
    from robustbench_med.reports.console.comparison import print_comparison

    results, rows = compare_runs(runs, options.take_views(settings), metric or (), against, corruption or ())
    if as_json:
        print_json(rows)
        return
    print_comparison(results, rows, against, in_full=bool(in_full or metric or corruption))
