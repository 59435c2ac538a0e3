"""`robustmed outlines`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import ManyModels


@click.command("outlines", cls=ManyModels)
@options.model_options
@options.sweep_options
@click.option("--show", type=click.IntRange(1, 40), default=8, metavar="N", help="Images in each picture.")
@click.option("--out", required=True, type=Path, metavar="DIR", help="Gets a PNG per model and condition.")
@options.overwrite_option
def command(models: tuple[str, ...], show: int, out: Path, overwrite: bool, **settings: Any) -> None:
    """Draw a segmenter's outlines on the images that it does worst on."""
    from robustbench_med.core.console import note
    from robustbench_med.core.storage import check_free
    from robustbench_med.evaluation.model_sources import NamedModel
    from robustbench_med.evaluation.pictures.outlines import draw_outlines
    from robustbench_med.evaluation.prepare import prepare_command

    check_free(out, overwrite)
    paths = draw_outlines(prepare_command([NamedModel(each) for each in models], settings), show, out)
    note(f"Wrote {out}, which shows patients' images. To add one to a report: --image {paths[0]}")
