"""`robustmed report`."""

from pathlib import Path

import click

from robustbench_med.options.report import ReportOptions
from robustbench_med.views import Views


@click.argument("sources", nargs=-1, required=True, type=Path, metavar="RUN...|REPORT|results.csv")
@click.option(
    "--out",
    required=True,
    type=Path,
    metavar="DIR",
    help="The report's folder. An earlier report there is replaced.",
)
@click.option(
    "--gate",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="Show this output of `gate --json` in the page. Repeat it for several gates, which must all pass.",
)
@click.option("--image", multiple=True, type=Path, metavar="PNG", help="Put a picture in the page.")
def command(
    sources: tuple[Path, ...],
    out: Path,
    gate: tuple[Path, ...],
    image: tuple[Path, ...],
    options: ReportOptions,
    views: Views,
) -> None:
    """\b
    Example:
      robustmed report run --out report

    Each RUN is a run folder, a study's folder or a predictions file. An earlier report's folder,
    analysis.json or results.csv can be drawn again, without the runs.
    """
    from robustbench_med.reports.build import build_report  # it loads matplotlib

    build_report(sources, out, views, options, gate, image)
