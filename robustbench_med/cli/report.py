"""`robustmed report`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command


@click.command("report", cls=Command)
@click.argument("sources", nargs=-1, required=True, type=Path, metavar="RUN...|REPORT|results.csv")
@click.option("--out", required=True, type=Path, metavar="DIR", help="An earlier report there is replaced.")
@click.option(
    "--against", metavar="METHOD", help="What differences and mCE are relative to. Default: any `baseline`."
)
@click.option("--method", multiple=True, metavar="A,B", help="Only these methods, in this order.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="Give a method another name.")
@click.option(
    "--metric", metavar="A,B", help="Those of the tables, in this order.", **options.comma_list(click.STRING)
)
@click.option("--width", metavar="MM", help="Of tables and figures, in mm, cm, in or pt. Default: 122mm.")
@click.option("--title", help="Of the page.")
@click.option("--data-name", metavar="NAME", help="What to call the data.")
@click.option(
    "--gate",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="Show this output of `gate --json` in the page. Repeat it for several gates, which must all pass.",
)
@click.option("--image", multiple=True, type=Path, metavar="PNG", help="Put a picture in the page.")
@options.view_options
def command(sources: tuple[Path, ...], out: Path, **settings: Any) -> None:
    """Write report.html, results.csv, LaTeX tables and PDF figures. Needs no model or data."""
    from robustbench_med.reports.build import build_report

    build_report(sources, out, options.take_views(settings), settings)
