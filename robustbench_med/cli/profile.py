"""`robustmed profile`."""

import json
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_json, print_table
from robustbench_med.errors import InputError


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
    from robustbench_med.devices import check_precision, keep_freed_memory, pick_device
    from robustbench_med.evaluation.profiling import FLOP_CONVENTION, profile
    from robustbench_med.evaluation.roster import enter, load_roster
    from robustbench_med.runs.folder import Run
    from robustbench_med.storage import atomic_write

    keep_freed_memory()
    target = pick_device(device)
    check_precision(precision, target)
    entrants = enter(load_roster(models), options.take_sampling(settings), target)
    if out:
        held = Run(out).manifest().models
        if strangers := [
            e.record.name for e in entrants if e.record.weights not in [m.weights for m in held]
        ]:
            raise InputError(f"The run {out} holds no results of {', '.join(strangers)}. Evaluate first.")
    rows = profile(entrants, target, precision, batch_size, rounds)
    if out:
        with atomic_write(Run(out).profile_path) as file:
            file.write(json.dumps(rows, indent=2).encode())
    if as_json:
        print_json(rows)
        return
    lines = [
        [
            row["model"],
            f"{row['latency_ms']:.2f}",
            f"{row['images_per_second']:.1f}",
            f"{row['gflops']:.3f}",
            f"{row['parameters'] / 1e6:.2f}",
            f"{row['peak_memory_mb']:.0f}",
        ]
        for row in rows
    ]
    header = ["Model", "Latency, ms", "Images/s", "GFLOPs", "Parameters, M", "Peak memory, MB"]
    print_table(f"{rows[0]['device']}, {precision}", header, lines, left=1)
    click.echo(f"Latency is for one image; throughput and memory are for batches of {batch_size}.")
    click.echo(f"FLOPs are per image, by {FLOP_CONVENTION}.")
