"""`robustmed evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_results, print_summary


@click.command("evaluate", cls=options.ManyModels)
@options.model_options
@options.sweep_options
@click.option("--arch", metavar="NAME", help="Of a state dict: a timm name, or torchvision:NAME.")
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
@click.option("--out", type=Path, metavar="RUN", help="The run folder. Default: one under runs/.")
@options.overwrite_option
@options.json_option
def command(
    models: tuple[str, ...],
    data: str | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Evaluate models on clean and corrupted images. Finished cells are reused; torchrun shards the rest."""
    from robustbench_med.console import note
    from robustbench_med.evaluation.pairing import dataset_for
    from robustbench_med.evaluation.roster import load_roster
    from robustbench_med.models.foreign.spec import ForeignOptions
    from robustbench_med.ranks import joined
    from robustbench_med.runs.folder import Run
    from robustbench_med.stats.summaries import official_dataset, summarise
    from robustbench_med.storage import validated

    with joined() as ranks:
        job = replace(options.take_job(settings, ranks), out=out, overwrite=overwrite)
        foreign = {key: settings.pop(key) for key in ForeignOptions.model_fields}
        roster = load_roster(models, validated(ForeignOptions, foreign, "model"))
        dataset = dataset_for(roster, data, options.given(**settings))
        rows, run = job.run(job.entrants(roster, dataset), dataset)
    if not ranks.leads:
        return
    print_results(rows, ordinal=dataset.ordinal, as_json=as_json)
    if not as_json and len({row["corruption"] for row in rows} - {"clean"}) > 1:
        summary = summarise(rows, official=official_dataset(Run(run).manifest()))
        print_summary(summary, ordinal=dataset.ordinal)
    note(f"Predictions are in {run}.")
