"""`robustmed outlines`."""

from pathlib import Path

import click

from robustbench_med.cli import flags
from robustbench_med.core.console import note
from robustbench_med.core.storage import check_free
from robustbench_med.options.sweep import SweepOptions


@flags.models
@flags.data_of_the_model
@click.option(
    "--out",
    required=True,
    type=Path,
    metavar="DIR",
    help="The folder for a PNG file of each model and condition.",
)
@click.option(
    "--show", type=click.IntRange(1, 40), default=8, metavar="N", help="How many images each picture shows."
)
@flags.overwrite
def command(
    models: tuple[str, ...],
    location: str | None,
    out: Path,
    show: int,
    overwrite: bool,
    options: SweepOptions,
) -> None:
    """\b
    Example:
      robustmed outlines --model segmenter --corruption shot --severity 3 --out outlines
    """
    options.conditions.check_spelling()
    from robustbench_med.evaluation.pictures.outlines import draw_outlines  # these load torch
    from robustbench_med.evaluation.prepare import prepare_command

    check_free(out, overwrite)
    paths = draw_outlines(prepare_command(models, location, options), show, out)
    note(f"Wrote {out}, which shows patients' images. To add one to a report: --image {paths[0]}")
