"""`robustmed evaluate`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_results, print_summary


@click.command("evaluate", cls=options.ManyModels)
@options.model_options
@options.sweep_options
@click.option("--arch", metavar="NAME", help="Of a state dict: a timm name, or torchvision:NAME.")
@click.option("--weights", metavar="KEY", help="Which of its sets of weights. Default: the EMA ones, if any.")
@click.option("--input-size", type=int, metavar="N", help="Of a foreign model. Default: the protocol size.")
@click.option(
    "--mean", metavar="R,G,B", help="Its normalisation, 0-1 scale.", **options.comma_list(click.FLOAT)
)
@click.option("--std", metavar="R,G,B", help="Default: ImageNet's.", **options.comma_list(click.FLOAT))
@click.option(
    "--classes", metavar="A,B,C", help="The names of its outputs.", **options.comma_list(click.STRING)
)
@click.option("--outputs", type=click.Choice(["logits", "probabilities"]), help="Default: found by a trial.")
@click.option("--trust", is_flag=True, help="Load a whole pickled model, which can run any code.")
@options.view_options
@click.option("--out", type=Path, metavar="RUN", help="The run folder. Default: one under runs/.")
@options.overwrite_option
@options.json_option
def command(
    models: tuple[str, ...], out: Path | None, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """Evaluate models on clean and corrupted images. Finished cells are reused; torchrun shards the rest."""
    from robustbench_med.analysis.rows import result_rows
    from robustbench_med.analysis.summaries import summarise
    from robustbench_med.compute.ranks import joined
    from robustbench_med.core.console import note
    from robustbench_med.evaluation.model_sources import NamedModel
    from robustbench_med.evaluation.prepare import prepare_command
    from robustbench_med.evaluation.stored import evaluate_sweep

    views = options.take_views(settings)
    with joined() as ranks:
        sweep = prepare_command([NamedModel(each) for each in models], settings, foreign=True, ranks=ranks)
        if (evaluated := evaluate_sweep(sweep, out, overwrite, views)) is None:
            return
    results, run = evaluated
    print_results(result_rows(results, sweep.conditions), results, as_json=as_json)
    if not as_json and len(results.corruptions) > 1:
        print_summary(results, summarise(results))
    note(f"Predictions are in {run}{', as the models gave them' if views else ''}.")
