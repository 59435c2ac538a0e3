"""`robustmed report`."""

from pathlib import Path

import click


@click.command("report")
@click.argument("sources", nargs=-1, required=True, type=Path, metavar="RUN...|results.csv")
@click.option("--out", required=True, type=Path, metavar="DIR", help="An earlier report there is replaced.")
@click.option(
    "--against", metavar="METHOD", help="What mCE is relative to. Default: `baseline`, if there is one."
)
@click.option("--image", "images", multiple=True, type=Path, metavar="PNG", help="Put a picture in the page.")
def command(sources: tuple[Path, ...], out: Path, against: str | None, images: tuple[Path, ...]) -> None:
    """Write report.html, results.csv, LaTeX tables and PDF figures. Needs no model or data."""
    from robustbench_med.console import note
    from robustbench_med.reports.build import build_report

    build_report(sources, out, against, images)
    note(f"Wrote {out / 'report.html'}, with results.csv, tables/ and figures/ beside it.")
