"""`robustmed score`."""

from pathlib import Path
from typing import Any, Literal

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.printing import print_json
from robustbench_med.reports.console.results import print_results


@click.command("score", cls=Command)
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="PREDICTIONS...")
@click.option("--bins", type=int, default=15, help="For the calibration errors. --out stores the choice.")
@click.option("--ordinal", is_flag=True, help="The classes are grades, in column order: headline QWK.")
@click.option("--group-column", metavar="NAME", help="The file's column of lesions or patients, or none.")
@options.blank_option
@click.option("--out", type=Path, metavar="RUN", help="Also store the predictions as a run folder.")
@options.view_options
@options.keep_option
@options.overwrite_option
@options.json_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    paths: tuple[Path, ...],
    bins: int,
    ordinal: bool,
    group_column: str | None,
    blank: Literal["absent", "unknown"] | None,
    out: Path | None,
    keep: tuple[str, ...] | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score predictions files or run folders, without a model.

    A predictions file is a CSV or Parquet table with `label` and either prob_<class> or logit_<class>
    columns, in class order; optionally id, group, model, seed, corruption and severity. Further columns
    are attributes, for --by.
    """
    from robustbench_med.analysis.commands import score_sources
    from robustbench_med.analysis.rows import merged_rows
    from robustbench_med.runs.predictions.reading import FileOptions

    chosen_bins = None if ctx.get_parameter_source("bins") == click.core.ParameterSource.DEFAULT else bins
    scored = score_sources(
        paths,
        options.take_views(settings),
        chosen_bins,
        FileOptions(ordinal, group_column, blank),
        out,
        overwrite,
        keep or (),
    )
    if as_json:
        print_json(merged_rows(scored))
        return
    for task in dict.fromkeys(results.basis.task for results in scored):
        of_task = [results for results in scored if results.basis.task == task]
        leading = min(of_task, key=lambda results: results.basis.ordinal)  # QWK leads only if all have grades
        print_results(merged_rows(of_task), leading, as_json=False)
