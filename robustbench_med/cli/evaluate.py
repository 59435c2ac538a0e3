"""`robustmed evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_results, print_summary


@click.command("evaluate", cls=options.ManyModels)
@options.model_options
@options.sweep_options
@click.option("--out", type=Path, metavar="RUN", help="The run folder. Default: one under runs/.")
@options.overwrite_option
@options.json_option
def command(
    models: tuple[Path, ...],
    data: str | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Evaluate models on clean and corrupted images. Finished cells are reused."""
    from robustbench_med.console import note
    from robustbench_med.evaluation.pairing import dataset_for, load_checkpoints
    from robustbench_med.runs.folder import Run
    from robustbench_med.stats.summaries import official_dataset, summarise

    job = replace(options.take_job(settings), out=out, overwrite=overwrite)
    checkpoints = load_checkpoints(models)
    dataset = dataset_for(checkpoints, data, options.given(**settings))
    rows, run = job.run(job.entrants(checkpoints, dataset), dataset)
    print_results(rows, ordinal=dataset.ordinal, as_json=as_json)
    if not as_json and len({row["corruption"] for row in rows} - {"clean"}) > 1:
        summary = summarise(rows, official=official_dataset(Run(run).manifest()))
        print_summary(summary, ordinal=dataset.ordinal)
    note(f"Predictions are in {run}.")
