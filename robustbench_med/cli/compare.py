"""`robustmed compare`."""

from pathlib import Path

import click

from robustbench_med.analysis.commands import compare_runs
from robustbench_med.cli import flags
from robustbench_med.reports.console.comparison import print_comparison
from robustbench_med.reports.console.printing import print_json
from robustbench_med.views import Views


@flags.runs
@click.option(
    "--against", metavar="METHOD", help="Compare the other methods with this one. Default: every pair."
)
@click.option(
    "--metric",
    metavar="A,B",
    help="Compare by these metrics. Default: the task's headline metrics.",
    **flags.comma_list(click.STRING),
)
@click.option(
    "--corruption",
    metavar="A,B",
    help="Compare only under these corruptions, and in their mean.",
    **flags.comma_list(click.STRING),
)
@click.option("--all", "in_full", is_flag=True, help="Also print each pair under each condition.")
@flags.json
def command(
    runs: tuple[Path, ...],
    against: str | None,
    metric: tuple[str, ...],
    corruption: tuple[str, ...],
    in_full: bool,
    as_json: bool,
    views: Views,
) -> None:
    """\b
    Example:
      robustmed compare old-run new-run --metric ece

    Each RUN is a run folder, a study's folder or a predictions file. They must be of the same images.
    """
    results, rows = compare_runs(runs, views, metric, against, corruption)
    if as_json:
        print_json(rows)
    else:
        print_comparison(results, rows, against, in_full=bool(in_full or metric or corruption))
