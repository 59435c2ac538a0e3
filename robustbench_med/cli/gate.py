"""`robustmed gate`."""

import math
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from robustbench_med.analysis.sources import read_against_baseline
from robustbench_med.cli import flags
from robustbench_med.cli.command import on_refusal
from robustbench_med.gating.criteria import Rules, gate
from robustbench_med.gating.files import as_text, verdict_files
from robustbench_med.reports.console.printing import print_json
from robustbench_med.reports.console.streams import echo
from robustbench_med.views import Views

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


def _failed_verdict(values: dict[str, str]) -> AbstractContextManager[object]:
    """Where the options are refused, the files of an earlier verdict must not stand."""
    junit, markdown = (Path(values[name]) if values.get(name) else None for name in ("junit", "markdown"))
    return verdict_files(junit, markdown)


@on_refusal(_failed_verdict)
@flags.runs
@click.option(
    "--baseline", multiple=True, type=Path, metavar="RUN", help="The run that RUN must not be worse than."
)
@click.option(
    "--tolerance",
    help="Watch a metric, and allow it to be worse than the baseline's by X. Always watched: ece=0.01, "
    "nll=0.02, brier=0.01, balanced_accuracy=0.02, recall=0.05; with --positive, sensitivity=0.02 and "
    "specificity=0.02.",
    **_BOUND,
)
@click.option("--max", "maxima", help="An upper limit on a metric, under every condition.", **_BOUND)
@click.option("--min", "minima", help="A lower limit on a metric, under every condition.", **_BOUND)
@click.option(
    "--corruption",
    metavar="A,B",
    help="Check only these corruptions; clean is one.",
    **flags.comma_list(click.STRING),
)
@click.option("--strict", is_flag=True, help="Pass a check only if its confidence bound passes.")
@click.option("--junit", type=Path, metavar="FILE", help="Write the verdict as JUnit XML.")
@click.option("--markdown", type=Path, metavar="FILE", help="Write the verdict as a Markdown summary.")
@flags.json
def command(
    runs: tuple[Path, ...],
    baseline: tuple[Path, ...],
    tolerance: Bounds,
    maxima: Bounds,
    minima: Bounds,
    strict: bool,
    corruption: tuple[str, ...],
    junit: Path | None,
    markdown: Path | None,
    as_json: bool,
    views: Views,
) -> None:
    """\b
    Example:
      robustmed gate new-run --baseline old-run --tolerance accuracy=0.01 --max ece=0.1

    Each RUN is a run folder, a study's folder or a predictions file.
    """
    tightest = {metric: min(bound for name, bound in tolerance if name == metric) for metric, _ in tolerance}
    with verdict_files(junit, markdown) as write:
        results, of_baseline = read_against_baseline(runs, baseline, views, corruption)
        verdict = gate(results, of_baseline, Rules(tightest, maxima, minima, corruption, strict))
        write(verdict)
    with suppress(BrokenPipeError):  # the verdict stands, however little of it is read
        if as_json:
            print_json({"passed": verdict.passed, **asdict(verdict)})
        else:
            echo(as_text(verdict))
    if not verdict.passed:
        raise click.exceptions.Exit(1)
