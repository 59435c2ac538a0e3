"""`robustmed summary`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.printing import print_json


@click.command("summary", cls=Command)
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--against", metavar="METHOD", help="The method or model that mCE is relative to.")
@options.view_options
@options.json_option
def command(runs: tuple[Path, ...], against: str | None, as_json: bool, **settings: Any) -> None:
    """Average runs, or a study, over severities and corruptions, with mCE and MedMNIST-C's BE."""
    from robustbench_med.analysis.commands import summarise_runs
    from robustbench_med.reports.console.summary import print_summary

    results, rows = summarise_runs(runs, options.take_views(settings), against)
    if as_json:
        print_json(rows)
    else:
        print_summary(results, rows)
