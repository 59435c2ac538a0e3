"""`robustmed score`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_results


@click.command("score")
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="PREDICTIONS...")
@click.option("--bins", type=int, default=15, help="For the calibration errors. --out stores the choice.")
@click.option("--ordinal", is_flag=True, help="The classes are grades, in column order: headline QWK.")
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

    chosen_bins = None if ctx.get_parameter_source("bins") == click.core.ParameterSource.DEFAULT else bins
    scored = score_sources(
        paths, options.take_views(settings), chosen_bins, ordinal, out, overwrite, keep or ()
    )
    leading = min(scored, key=lambda results: results.basis.ordinal)  # QWK leads only if all have grades
    print_results(merged_rows(scored), leading, as_json=as_json)
