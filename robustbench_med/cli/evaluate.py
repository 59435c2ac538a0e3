"""`robustmed evaluate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import ManyModels
from robustbench_med.reports.console.results import print_results


@click.command("evaluate", cls=ManyModels)
@options.model_options
@options.sweep_options
@options.views_without_metadata
@options.keep_option
@click.option("--out", type=Path, metavar="RUN", help="The run folder. Default: one under runs/.")
@options.overwrite_option
@options.json_option
def command(
    models: tuple[str, ...],
    out: Path | None,
    keep: tuple[str, ...] | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Evaluate models on clean and corrupted images. Finished cells are reused; torchrun shards the rest."""
    from robustbench_med.analysis.commands import rows_of_means
    from robustbench_med.compute.ranks import joined
    from robustbench_med.core.console import note
    from robustbench_med.evaluation.model_sources import NamedModel
    from robustbench_med.evaluation.prepare import prepare_command
    from robustbench_med.evaluation.stored import evaluate_sweep
    from robustbench_med.reports.console.summary import print_summary

    views = options.take_views(settings, leave="metadata")
    with joined() as ranks:
        sweep = prepare_command([NamedModel(each) for each in models], settings, ranks=ranks)
        if (evaluated := evaluate_sweep(sweep, out, overwrite, views, keep or ())) is None:
            return
    results, rows, run = evaluated
    print_results(rows, results, as_json=as_json)
    if not as_json and len(results.corruptions) > 1:
        print_summary(results, rows_of_means(results))
    note(f"Predictions are in {run}{', as the models gave them' if views else ''}.")
