"""`robustmed report`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options


@click.command("report")
@click.argument("sources", nargs=-1, required=True, type=Path, metavar="RUN...|REPORT|results.csv")
@click.option("--out", required=True, type=Path, metavar="DIR", help="An earlier report there is replaced.")
@click.option(
    "--against", metavar="METHOD", help="What mCE is relative to. Default: `baseline`, if there is one."
)
@click.option("--image", "images", multiple=True, type=Path, metavar="PNG", help="Put a picture in the page.")
@options.view_options
def command(
    sources: tuple[Path, ...], out: Path, against: str | None, images: tuple[Path, ...], **settings: Any
) -> None:
    """Write report.html, results.csv, LaTeX tables and PDF figures. Needs no model or data."""
    from robustbench_med.reports.build import build_report

    build_report(sources, out, options.take_views(settings), against, images)
