"""`robustmed profile`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import ManyModels
from robustbench_med.reports.console.printing import print_json, print_table
from robustbench_med.reports.console.streams import echo


@click.command("profile", cls=ManyModels)
@options.model_options
@click.option(
    "--batch-size", type=click.IntRange(1), default=32, metavar="N", help="For throughput and memory."
)
@click.option("--rounds", type=click.IntRange(1), default=5, metavar="N", help="Times are their median.")
@click.option("--out", type=Path, metavar="RUN", help="Store the figures in this run, for its report.")
@options.fit_options
@options.compute_options
@options.json_option
def command(models: tuple[str, ...], out: Path | None, as_json: bool, **settings: Any) -> None:
    """Measure what models cost, in one run: latency, throughput, FLOPs, parameters and memory."""
    from robustbench_med.core.console import format_value
    from robustbench_med.evaluation.profiling import FLOP_CONVENTION, profile_command

    costs = profile_command(models, out, settings)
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
