"""`robustmed profile`."""

from pathlib import Path
from typing import Annotated

import click

from robustbench_med.cli import flags
from robustbench_med.core.console import format_value
from robustbench_med.options.data import DataOptions
from robustbench_med.options.declaration import Only, Without
from robustbench_med.options.inference import Sampling
from robustbench_med.options.models import ForeignOptions, ModelOptions
from robustbench_med.options.sweep import ComputeOptions
from robustbench_med.reports.console.printing import print_json, print_table
from robustbench_med.reports.console.streams import echo


@flags.models
@click.option(
    "--batch-size",
    type=click.IntRange(1),
    default=32,
    metavar="N",
    help="The size of the batches that throughput and memory are measured on.",
)
@click.option(
    "--rounds", type=click.IntRange(1), default=5, metavar="N", help="Each time is the median of N rounds."
)
@click.option("--out", type=Path, metavar="RUN", help="Store the figures in this run, for its report.")
@flags.json
def command(
    models: tuple[str, ...],
    batch_size: int,
    rounds: int,
    out: Path | None,
    as_json: bool,
    naming: Annotated[ModelOptions, Without("check_against")],
    foreign: ForeignOptions,
    inference: Annotated[Sampling, Without("adapt", "mask_threshold")],
    reading: Annotated[DataOptions, Only("size", "fit")],
    compute: Annotated[ComputeOptions, Without("compile")],
) -> None:
    """\b
    Example:
      robustmed profile --model baseline simplex --out run
    """
    from robustbench_med.compute.devices import pick_device  # these load torch
    from robustbench_med.evaluation.model_sources import read_sources
    from robustbench_med.evaluation.profiling import FLOP_CONVENTION, profile_command

    sources = read_sources(models, naming, foreign, inference, pick_device(compute.device))
    costs = profile_command(sources, reading, compute, batch_size, rounds, out)
    if as_json:
        print_json([cost.model_dump() for cost in costs])
        return
    lines = [
        [
            cost.model,
            f"{cost.latency_ms:.2f}",
            f"{cost.images_per_second:.1f}",
            format_value(cost.gflops),
            "n/a" if cost.parameters is None else f"{cost.parameters / 1e6:.2f}",
            "n/a" if cost.peak_memory_mb is None else f"{cost.peak_memory_mb:.0f}",
        ]
        for cost in costs
    ]
    header = ["Model", "Latency, ms", "Images/s", "GFLOPs", "Parameters, M", "Peak memory, MB"]
    print_table(f"{costs[0].device}, {costs[0].precision}", header, lines, left=1)
    echo(f"Latency is for one image; throughput and memory are for batches of {costs[0].batch_size}.")
    if any(cost.gflops is None for cost in costs):
        echo("ONNX Runtime's work can be timed, but not counted.")
    echo(f"FLOPs are per image, by {FLOP_CONVENTION}.")
