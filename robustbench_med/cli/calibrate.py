"""`robustmed calibrate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.streams import echo


@click.command("calibrate", cls=Command)
@click.option("--model", required=True, metavar="MODEL")
@click.option(
    "--out", required=True, type=Path, metavar="CKPT|FILE.json", help="A checkpoint's copy, or a small file."
)
@click.option("--method", type=options.calibration_methods, default="temperature")
@options.description_options
@options.with_data_options
@options.own_data_option
@click.option("--split", type=click.Choice(["val", "all"]), default="val", help="all, of validation data.")
@options.condition_options
@options.batch_size_option
@options.data_options
@options.compute_options
@options.overwrite_option
def command(model: str, out: Path, method: str, overwrite: bool, **settings: Any) -> None:
    """Fit a calibration on the validation split: clean, and under any conditions that are given."""
    from robustbench_med.evaluation.calibrate import calibrate_command

    if temperature := calibrate_command(model, out, method, overwrite, settings).temperature:
        echo(f"Temperature: {temperature:.6g}. Divide the logits by it.")
