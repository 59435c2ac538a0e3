"""`robustmed explain`."""

import json
from pathlib import Path
from typing import Annotated

import click

from robustbench_med.cli import flags
from robustbench_med.core.console import note
from robustbench_med.core.storage import check_free
from robustbench_med.data.masks.lesions import LesionMasks
from robustbench_med.data.masks.search import place_of_masks
from robustbench_med.options.declaration import Without
from robustbench_med.options.sweep import SweepOptions
from robustbench_med.reports.console.printing import print_json
from robustbench_med.reports.console.results import print_by_model
from robustbench_med.tasks import Feature


@flags.models
@flags.data_of_the_model
@click.option(
    "--out", required=True, type=Path, metavar="DIR", help="The folder for the figures and explain.json."
)
@click.option(
    "--masks",
    type=Path,
    metavar="DIR|PATTERN",
    help="The lesions' masks, to measure the maps against: their folder, or as in 'truth/{name}_mask*.png'.",
)
@click.option(
    "--show", type=click.IntRange(1, 40), default=4, metavar="N", help="How many images each figure shows."
)
@flags.overwrite
@flags.json
def command(
    models: tuple[str, ...],
    location: str | None,
    out: Path,
    masks: Path | None,
    show: int,
    overwrite: bool,
    as_json: bool,
    options: Annotated[SweepOptions, Without("compile")],
) -> None:
    """\b
    Example:
      robustmed explain --model ckpt --sigma 0.1 --out maps
    """
    options.conditions.check_spelling()
    from robustbench_med.evaluation.pictures.explain import explain  # these load torch
    from robustbench_med.evaluation.prepare import prepare_command

    if masks is None and options.images.limit is None:  # nothing is measured, so only the shown images count
        options = options.replace(images=options.images.replace(limit=show))
    check_free(out, overwrite)
    sweep = prepare_command(models, location, options)
    sweep.data.task.require(Feature.GRAD_CAM)
    masks = place_of_masks(masks, sweep.data.record.spec.location) if masks else None
    lesions = LesionMasks(masks, sweep.ids, sweep.data.fit) if masks else None
    out.mkdir(parents=True, exist_ok=True)
    rows = [attention.model_dump() for attention in explain(sweep, lesions, show, out)]
    (out / "explain.json").write_text(json.dumps(rows, indent=2), encoding="utf-8")
    for model, score, layer in dict.fromkeys((row["model"], row["score"], row["layer"]) for row in rows):
        note(f"{model}: the map is of {score}, at {layer}.")
    if as_json:
        print_json(rows)
    elif masks:
        figures = {"accuracy": "Acc", "in_lesion": "In lesion", "lesion_area": "Area"}
        figures |= {"in_lesion_when_wrong": "Wrong: in", "lesion_area_when_wrong": "Wrong: area"}
        print_by_model(rows, "", {"severity": "Sev", "n": "n", "empty_maps": "Empty"}, figures)
    note(f"Wrote {out}.")
