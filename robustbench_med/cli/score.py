"""`robustmed score`."""

from pathlib import Path

import click

from robustbench_med.cli.options import json_option, overwrite_option
from robustbench_med.cli.output import print_results


@click.command("score")
@click.argument("paths", nargs=-1, required=True, type=Path, metavar="PREDICTIONS...")
@click.option("--bins", type=int, default=15, help="For the calibration errors.")
@click.option("--ordinal", is_flag=True, help="The classes are grades, in column order: headline QWK.")
@click.option("--out", type=Path, metavar="RUN", help="Also store the predictions as a run folder.")
@overwrite_option
@json_option
def command(
    paths: tuple[Path, ...], bins: int, ordinal: bool, out: Path | None, overwrite: bool, as_json: bool
) -> None:
    """Score predictions files or run folders, without a model.

    A predictions file is a CSV or Parquet table with `label` and either prob_<class> or logit_<class>
    columns, in class order; optionally id, group, model, seed, corruption and severity.
    """
    from robustbench_med.runs.folder import Run
    from robustbench_med.runs.importing import gather_cells, store_cells
    from robustbench_med.stats.results import in_reading_order, result_rows

    cells = list(gather_cells(paths)) if out else None
    rows = in_reading_order(result_rows(cells or gather_cells(paths), bins))
    if out and cells:
        store_cells(cells, paths, out, ordinal=ordinal, overwrite=overwrite)
    ordinal = ordinal or all(path.is_dir() and Run(path).manifest().protocol.ordinal for path in paths)
    print_results(rows, ordinal=ordinal, as_json=as_json)
