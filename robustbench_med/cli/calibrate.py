"""`robustmed calibrate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options


@click.command("calibrate")
@click.option("--model", required=True, type=Path, metavar="CKPT")
@click.option("--out", required=True, type=Path, metavar="CKPT", help="The calibrated checkpoint to write.")
@click.option(
    "--method", type=click.Choice(["temperature", "logistic", "isotonic", "histogram"]), default="temperature"
)
@options.own_data_option
@options.condition_options
@options.batch_size_option
@options.data_options
@options.compute_options
@options.overwrite_option
def command(model: Path, out: Path, method: str, data: str | None, overwrite: bool, **settings: Any) -> None:
    """Fit a calibration on the validation split: clean, and under any conditions that are given."""
    from robustbench_med.console import note
    from robustbench_med.evaluation.calibrate import calibrate
    from robustbench_med.evaluation.pairing import dataset_for
    from robustbench_med.evaluation.roster import checkpoints_of, load_roster

    settings["split"] = "val"
    job = options.take_job(settings)
    options.check_free(out, overwrite)
    roster = load_roster([str(model)])
    dataset = dataset_for(roster, data, options.given(**settings))
    calibrated = calibrate(
        checkpoints_of(roster)[0][1], job.sweep(job.entrants(roster, dataset), dataset), method
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    calibrated.save(out)
    note(f"Saved {out}.")
