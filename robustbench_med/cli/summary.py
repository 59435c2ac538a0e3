"""`robustmed summary`."""

from pathlib import Path

import click

from robustbench_med.cli.options import json_option
from robustbench_med.cli.output import print_json, print_summary
from robustbench_med.errors import InputError


@click.command("summary")
@click.argument("path", type=Path, metavar="RUN")
@click.option("--against", metavar="MODEL", help="The model of the run that mCE is relative to.")
@json_option
def command(path: Path, against: str | None, as_json: bool) -> None:
    """Average a run over severities and corruptions, with mCE and MedMNIST-C's BE."""
    from robustbench_med.runs.folder import Run
    from robustbench_med.runs.importing import gather_cells
    from robustbench_med.stats.results import in_reading_order, result_rows
    from robustbench_med.stats.summaries import official_dataset, summarise

    manifest = Run(path).manifest()
    rows = in_reading_order(result_rows(gather_cells([path])))
    summary = summarise(rows, against, official_dataset(manifest))
    if not summary:
        raise InputError(f"{path} has clean results only. Evaluate with --corruption or --suite first.")
    if as_json:
        print_json(summary)
    else:
        print_summary(summary, ordinal=manifest.protocol.ordinal)
