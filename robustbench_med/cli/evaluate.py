"""`robustmed evaluate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_results, print_summary


class _ManyModels(click.Command):
    """Reads `--model a b` as `--model a --model b`, so that a shell pattern can name the models."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for arg in args:
            if spread[-2:-1] == ["--model"] and not arg.startswith("-"):
                spread.append("--model")
            spread.append(arg)
        return super().parse_args(ctx, spread)


@click.command("evaluate", cls=_ManyModels)
@click.option(
    "--model", "models", required=True, multiple=True, type=Path, metavar="CKPT...", help="Checkpoints."
)
@click.option("--data", metavar="PATH", help="Folder, label table, .npz or name. Default: the checkpoint's.")
@options.split_option
@options.condition_options
@options.limit_option
@click.option("--batch-size", type=click.IntRange(1), default=64, metavar="N")
@click.option("--out", type=Path, metavar="RUN", help="The run folder. Default: one under runs/.")
@options.data_options
@options.compute_options
@options.overwrite_option
@options.json_option
def command(
    models: tuple[Path, ...],
    data: str | None,
    split: str,
    seed: int,
    limit: int | None,
    batch_size: int,
    out: Path | None,
    device: str,
    precision: str,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Evaluate models on clean and corrupted images. Finished cells are reused."""
    from robustbench_med.console import note
    from robustbench_med.devices import keep_freed_memory, pick_device
    from robustbench_med.evaluation.job import Job
    from robustbench_med.evaluation.pairing import dataset_for, load_checkpoints
    from robustbench_med.runs.folder import Run
    from robustbench_med.stats.summaries import official_dataset, summarise

    keep_freed_memory()
    job = Job(
        plan=options.take_plan(settings),
        device=pick_device(device),
        split=split,
        seed=seed,
        limit=limit,
        batch_size=batch_size,
        precision=precision,
        out=out,
        overwrite=overwrite,
    )
    checkpoints = load_checkpoints(models)
    dataset = dataset_for(checkpoints, data, options.given(**settings))
    rows, run = job.run_checkpoints(checkpoints, dataset)
    print_results(rows, ordinal=dataset.ordinal, as_json=as_json)
    if not as_json and sum(row["severity"] > 0 for row in rows) > len(checkpoints):
        summary = summarise(rows, official=official_dataset(Run(run).manifest()))
        print_summary(summary, ordinal=dataset.ordinal)
    note(f"Predictions are in {run}.")
