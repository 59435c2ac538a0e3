"""`robustmed gate`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_json


def _bounds(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    bounds = {}
    for value in values:
        metric, equals, number = value.rpartition("=")
        if not equals or not math.isfinite(bound := click.FLOAT(number, param, ctx)):
            raise click.BadParameter(f"write METRIC=NUMBER, such as ece=0.05, not '{value}'.")
        bounds[metric.strip()] = bound
    return bounds


_BOUND: dict[str, Any] = {"multiple": True, "callback": _bounds, "metavar": "METRIC=X"}


@click.command("gate")
@click.argument("run", type=Path)
@click.option("--baseline", type=Path, metavar="RUN", help="The run that RUN must not be worse than.")
@click.option("--tolerance", help="Watch a metric. Always watched: ece=0.01, nll=0.02, brier=0.01.", **_BOUND)
@click.option("--max", "maxima", help="An upper limit for every cell.", **_BOUND)
@click.option("--min", "minima", help="A lower limit for every cell.", **_BOUND)
@click.option(
    "--corruption", metavar="A,B", help="Check only these, such as clean.", **options.comma_list(click.STRING)
)
@click.option("--junit", type=Path, metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", type=Path, metavar="FILE", help="Write a Markdown summary.")
@options.view_options
@options.json_option
def command(
    run: Path,
    baseline: Path | None,
    tolerance: dict[str, float],
    maxima: dict[str, float],
    minima: dict[str, float],
    corruption: tuple[str, ...] | None,
    junit: Path | None,
    markdown: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Exit with 1 if RUN is really worse than the baseline, or breaks a limit."""
    from robustbench_med.analysis.gate import Rules, gate
    from robustbench_med.analysis.sources import read_against_baseline
    from robustbench_med.reports.verdict import headline, write_verdict

    both = read_against_baseline([run], [baseline] if baseline else [], options.take_views(settings))
    verdict = gate(*both, Rules(tolerance, maxima, minima, corruption or ()))
    write_verdict(verdict, junit, markdown)
    if as_json:
        print_json(
            {"passed": verdict.passed, "notes": verdict.notes, "checks": [asdict(c) for c in verdict.checks]}
        )
    else:
        failures = [f"FAIL {check.title}: {check.message}" for check in verdict.checks if not check.passed]
        click.echo("\n".join([*failures, *verdict.notes, headline(verdict)]))
    if not verdict.passed:
        raise click.exceptions.Exit(1)
