"""`robustmed ensemble`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.results import print_results


@click.command("ensemble", cls=Command)
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--out", required=True, type=Path, metavar="RUN", help="The run folder. It may be a member's.")
@click.option("--name", default="ensemble", help="Its name in the results.")
@click.option(
    "--members", metavar="A,B", help="Only these methods or models.", **options.comma_list(click.STRING)
)
@options.calibration_view_options
@options.overwrite_option
@options.json_option
def command(
    runs: tuple[Path, ...],
    out: Path,
    name: str,
    members: tuple[str, ...] | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Average the stored probabilities of several models into those of one. Needs no model or data."""
    from robustbench_med.analysis.commands import ensemble_runs
    from robustbench_med.analysis.rows import result_rows
    from robustbench_med.core.console import note

    results = ensemble_runs(runs, options.take_views(settings), name, members or (), out, overwrite)
    print_results(result_rows(results), results, as_json=as_json)
    note(f"Predictions are in {out}.")
