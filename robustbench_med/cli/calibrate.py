"""`robustmed calibrate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options


@click.command("calibrate")
@click.option("--model", required=True, type=Path, metavar="CKPT")
@click.option("--out", required=True, type=Path, metavar="CKPT", help="The calibrated checkpoint to write.")
@click.option("--method", type=options.calibration_methods, default="temperature")
@options.own_data_option
@options.condition_options
@options.batch_size_option
@options.data_options
@options.compute_options
@options.overwrite_option
def command(model: Path, out: Path, method: str, overwrite: bool, **settings: Any) -> None:
    """Fit a calibration on the validation split: clean, and under any conditions that are given."""
    from robustbench_med.evaluation.calibrate import calibrate_command

    calibrate_command(model, out, method, overwrite, settings)
