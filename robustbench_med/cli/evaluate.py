"""`robustmed evaluate`."""

from pathlib import Path
from typing import Annotated

import click

from robustbench_med.analysis.commands import rows_of_means
from robustbench_med.cli import flags
from robustbench_med.core.console import note
from robustbench_med.options.files import FOR_A_SWEEP
from robustbench_med.options.sweep import SweepOptions
from robustbench_med.reports.console.results import print_results
from robustbench_med.reports.console.summary import print_summary
from robustbench_med.views import Views


@flags.models
@flags.data_of_the_model
@click.option(
    "--out",
    type=Path,
    metavar="RUN",
    help="The run folder that stores the predictions. Default: one under runs/.",
)
@flags.keep
@flags.overwrite
@flags.json
def command(
    models: tuple[str, ...],
    location: str | None,
    out: Path | None,
    keep: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    options: SweepOptions,
    views: Annotated[Views, FOR_A_SWEEP],
) -> None:
    """\b
    Example:
      robustmed evaluate --model ckpt --corruption shot --severity 1,3,5

    Predictions that the run folder holds already are reused. Under torchrun, the ranks share the rest.
    """
    options.conditions.check_spelling()
    from robustbench_med.compute.ranks import joined  # these load torch
    from robustbench_med.evaluation.prepare import prepare_command
    from robustbench_med.evaluation.stored import evaluate_sweep

    with joined() as ranks:
        sweep = prepare_command(models, location, options, ranks)
        evaluated = evaluate_sweep(sweep, out, overwrite, views, keep)
    if evaluated is None:  # only the first rank reports
        return
    results, rows, run = evaluated
    print_results(rows, results, as_json=as_json)
    if not as_json and len(results.corruptions) > 1:
        print_summary(results, rows_of_means(results))
    note(f"Predictions are in {run}{', as the models gave them' if views.steps else ''}.")
