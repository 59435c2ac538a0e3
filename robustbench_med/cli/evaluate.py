"""`robustmed evaluate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.options import comma_list
from robustbench_med.cli.output import print_results
from robustbench_med.errors import warn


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
@click.option("--split", type=click.Choice(["test", "val", "train", "all"]), default="test")
@click.option("--corruption", metavar="A,B", help="See `robustmed list`.", **comma_list(click.STRING))
@click.option("--severity", metavar="1,3,5", help="Default: 1 to 5.", **comma_list(click.INT))
@click.option(
    "--sigma", metavar="0.05,0.1", help="Gaussian noise, on the 0-1 scale.", **comma_list(click.FLOAT)
)
@click.option("--seed", type=int, default=0, help="The seed of the corruptions.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Use a fixed sample of N images.")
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
    corruption: tuple[str, ...] | None,
    severity: tuple[int, ...] | None,
    sigma: tuple[float, ...] | None,
    seed: int,
    limit: int | None,
    batch_size: int,
    out: Path | None,
    device: str,
    precision: str,
    overwrite: bool,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Evaluate models on clean and corrupted images. Finished cells are reused."""
    from robustbench_med.console import note
    from robustbench_med.corruptions.conditions import plan_conditions
    from robustbench_med.devices import pick_device
    from robustbench_med.evaluation.job import Job
    from robustbench_med.evaluation.pairing import dataset_for, load_checkpoints

    job = Job(
        conditions=plan_conditions(corruption or (), severity, sigma or ()),
        device=pick_device(device),
        split=split,
        seed=seed,
        limit=limit,
        batch_size=batch_size,
        precision=precision,
        out=out,
        overwrite=overwrite,
    )
    if severity and not corruption:
        warn("--severity does nothing without --corruption.")
    checkpoints = load_checkpoints(models)
    dataset = dataset_for(checkpoints, data, options.given(**data_options))
    rows, run = job.run_checkpoints(checkpoints, dataset)
    print_results(rows, ordinal=dataset.ordinal, as_json=as_json)
    note(f"Predictions are in {run}.")
