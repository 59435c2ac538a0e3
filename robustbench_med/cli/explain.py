"""`robustmed explain`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_by_model, print_json


@click.command("explain", cls=options.ManyModels)
@options.model_options
@options.sweep_options
@click.option("--masks", type=Path, metavar="DIR", help="Lesion masks: measure each map's share inside them.")
@click.option("--show", type=click.IntRange(1, 40), default=4, metavar="N", help="Images in each figure.")
@click.option("--out", required=True, type=Path, metavar="DIR", help="Gets the figures and explain.json.")
@options.overwrite_option
@options.json_option
def command(
    models: tuple[str, ...],
    data: str | None,
    masks: Path | None,
    show: int,
    out: Path,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Draw Grad-CAM maps under corruption, and measure how much of each lies in the lesion."""
    from robustbench_med.console import note
    from robustbench_med.data.masks import Masks
    from robustbench_med.evaluation.explain import explain
    from robustbench_med.evaluation.pairing import dataset_for
    from robustbench_med.evaluation.roster import load_roster

    job = options.take_job(settings)
    if masks is None and job.limit is None:
        job = replace(job, limit=show)
    options.check_free(out, overwrite)
    roster = load_roster(models)
    dataset = dataset_for(roster, data, options.given(**settings))
    sweep = job.sweep(job.entrants(roster, dataset), dataset)
    lesions = Masks(masks, sweep.ids, dataset.size) if masks else None
    out.mkdir(parents=True, exist_ok=True)
    rows = explain(sweep, lesions, show, out)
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
