"""`robustmed monitor`."""

from contextlib import suppress
from pathlib import Path

import click

from robustbench_med.cli import flags
from robustbench_med.monitoring.command import monitor_cases
from robustbench_med.monitoring.options import (
    ImageOptions,
    MonitoredViews,
    MonitorOptions,
    refuse_without_a_model,
)
from robustbench_med.reports.console.monitoring import print_monitoring
from robustbench_med.reports.console.printing import print_json


@click.argument("new", type=Path, metavar="NEW")
@click.option(
    "--reference",
    required=True,
    type=Path,
    metavar="RUN",
    help="The same model's run, or its predictions file, on the data that it was released for.",
)
@click.option(
    "--model", metavar="MODEL", help=f"Run the reference's model on images. It is {flags.MODEL_HELP}"
)
@flags.json
def command(
    new: Path,
    reference: Path,
    model: str | None,
    as_json: bool,
    options: MonitorOptions,
    views: MonitoredViews,
    of_images: ImageOptions,
) -> None:
    """\b
    Example:
      robustmed monitor march.csv --reference run --by site
      robustmed monitor march-images --reference run --model ckpt

    NEW is a predictions file or a run folder; or, with --model, a folder of images or a table that names
    them. It needs no labels. The reference's stored decision, or the views given here, apply to both sides.
    --metadata is a table of the new cases.
    """
    predict = None
    if model is None:
        refuse_without_a_model(of_images)
    else:
        from robustbench_med.evaluation.unlabelled import UnlabelledImages  # it loads torch

        predict = UnlabelledImages(model, new, of_images, views)
    found = monitor_cases(new, reference, views, options, predict)
    with suppress(BrokenPipeError):  # the alarm stands, however little of it is read
        if as_json:
            print_json(found.model_dump(mode="json"))
        else:
            print_monitoring(found)
    if found.shifted:
        raise click.exceptions.Exit(1)
