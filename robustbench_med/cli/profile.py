"""`robustmed profile`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_json, print_table
from robustbench_med.core.errors import InputError


@click.command("profile", cls=options.ManyModels)
@options.model_options
@click.option(
    "--batch-size", type=click.IntRange(1), default=32, metavar="N", help="For throughput and memory."
)
@click.option("--rounds", type=click.IntRange(1), default=5, metavar="N", help="Times are their median.")
@click.option("--out", type=Path, metavar="RUN", help="Store the figures in this run, for its report.")
@options.compute_options
@options.json_option
def command(
    models: tuple[str, ...],
    batch_size: int,
    rounds: int,
    out: Path | None,
    device: str,
    precision: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure what models cost, in one run: latency, throughput, FLOPs, parameters and memory."""
    from robustbench_med.compute.devices import check_precision, pick_device
    from robustbench_med.evaluation.model_sources import NamedModel, load_models, take_sources
    from robustbench_med.evaluation.profiling import FLOP_CONVENTION, profile
    from robustbench_med.runs.folder import RunFolder

    target = pick_device(device)
    check_precision(precision, target)
    loaded = load_models(
        take_sources([NamedModel(each) for each in models], settings, target), target, precision
    )
    if out:
        held = {model.weights for model in RunFolder(out).load().manifest.models}
        if strangers := [each.record.name for each in loaded if each.record.weights not in held]:
            raise InputError(f"The run {out} holds no results of {', '.join(strangers)}. Evaluate first.")
    costs = profile(loaded, target, precision, batch_size, rounds)
    if out:
        RunFolder(out).add_costs(costs)
    if as_json:
        print_json([cost.model_dump() for cost in costs])
        return
    lines = [
        [
            cost.model,
            f"{cost.latency_ms:.2f}",
            f"{cost.images_per_second:.1f}",
            f"{cost.gflops:.3f}",
            f"{cost.parameters / 1e6:.2f}",
            f"{cost.peak_memory_mb:.0f}",
        ]
        for cost in costs
    ]
    header = ["Model", "Latency, ms", "Images/s", "GFLOPs", "Parameters, M", "Peak memory, MB"]
    print_table(f"{costs[0].device}, {precision}", header, lines, left=1)
    click.echo(f"Latency is for one image; throughput and memory are for batches of {batch_size}.")
    click.echo(f"FLOPs are per image, by {FLOP_CONVENTION}.")
