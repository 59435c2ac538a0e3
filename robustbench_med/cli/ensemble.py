"""`robustmed ensemble`."""

from pathlib import Path

import click

from robustbench_med.analysis.commands import ViewsOfMembers, ensemble_runs
from robustbench_med.analysis.rows import result_rows
from robustbench_med.cli import flags
from robustbench_med.core.console import note
from robustbench_med.reports.console.results import print_results
from robustbench_med.views.ensemble import DEFAULT_NAME


@flags.runs
@click.option(
    "--out", required=True, type=Path, metavar="RUN", help="The run folder to write. It may be a member's."
)
@click.option("--name", default=DEFAULT_NAME, help="The ensemble's name in the results.")
@click.option(
    "--members", metavar="A,B", help="Average only these methods or models.", **flags.comma_list(click.STRING)
)
@flags.overwrite
@flags.json
def command(
    runs: tuple[Path, ...],
    out: Path,
    name: str,
    members: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    views: ViewsOfMembers,
) -> None:
    """\b
    Example:
      robustmed ensemble run --members baseline --out run

    Each RUN is a run folder, a study's folder or a predictions file.
    """
    results = ensemble_runs(runs, views, name, members, out, overwrite)
    print_results(result_rows(results), results, as_json=as_json)
    note(f"Predictions are in {out}.")
