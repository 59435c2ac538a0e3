"""`robustmed gate`."""

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.printing import print_json
from robustbench_med.reports.console.streams import echo

Bounds = list[tuple[str, float]]


def _bounds(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Bounds:
    bounds = []
    for value in values:
        metric, equals, number = value.rpartition("=")
        if not equals or not math.isfinite(bound := click.FLOAT(number, param, ctx)):
            raise click.BadParameter(f"write METRIC=NUMBER, such as ece=0.05, not '{value}'.")
        bounds.append((metric.strip(), bound))
    return bounds


_BOUND: dict[str, Any] = {"multiple": True, "callback": _bounds, "metavar": "METRIC=X"}


class _Gate(Command):
    """Where its options are refused, the files of an earlier verdict must not stand either."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        files = {option.name: Path(values[-1]) for option, values in self.values_in(args).items()}
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            from robustbench_med.gating.files import verdict_files

            with verdict_files(files.get("junit"), files.get("markdown")):
                raise


@click.command("gate", cls=_Gate)
@click.argument("run", nargs=-1, required=True, type=Path)
@click.option("--baseline", multiple=True, type=Path, metavar="RUN", help="What RUN must not be worse than.")
@click.option(
    "--tolerance",
    help="Watch a metric. Always watched: ece=0.01, nll=0.02, brier=0.01, "
    "balanced_accuracy=0.02, recall=0.05; with --positive, sensitivity=0.02 and specificity=0.02.",
    **_BOUND,
)
@click.option("--max", "maxima", help="An upper limit for every cell.", **_BOUND)
@click.option("--min", "minima", help="A lower limit for every cell.", **_BOUND)
@click.option(
    "--corruption", metavar="A,B", help="Check only these, such as clean.", **options.comma_list(click.STRING)
)
@click.option("--strict", is_flag=True, help="Pass a check only if its confidence bound passes.")
@click.option("--junit", type=Path, metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", type=Path, metavar="FILE", help="Write a Markdown summary.")
@options.view_options
@options.json_option
def command(
    run: tuple[Path, ...],
    baseline: tuple[Path, ...],
    tolerance: Bounds,
    maxima: Bounds,
    minima: Bounds,
    strict: bool,
    corruption: tuple[str, ...] | None,
    junit: Path | None,
    markdown: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Exit with 1 if RUN is really worse than the baseline, or breaks a limit."""
    from robustbench_med.analysis.sources import read_against_baseline
    from robustbench_med.gating.criteria import Rules, gate
    from robustbench_med.gating.files import as_text, verdict_files

    tightest = {metric: min(x for name, x in tolerance if name == metric) for metric, _ in tolerance}
    with verdict_files(junit, markdown) as write:
        both = read_against_baseline(run, baseline, options.take_views(settings), corruption or ())
        write(verdict := gate(*both, Rules(tightest, maxima, minima, corruption or (), strict)))
    with suppress(BrokenPipeError):  # the verdict stands, however little of it is read
        if as_json:
            print_json({"passed": verdict.passed, **asdict(verdict)})
        else:
            echo(as_text(verdict))
    if not verdict.passed:
        raise click.exceptions.Exit(1)
