"""`robustmed explain`."""

import json
from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import ManyModels
from robustbench_med.reports.console.printing import print_json
from robustbench_med.reports.console.results import print_by_model


@click.command("explain", cls=ManyModels)
@options.model_options
@options.sweep_options
@click.option("--show", type=click.IntRange(1, 40), default=4, metavar="N", help="Images in each figure.")
@click.option("--out", required=True, type=Path, metavar="DIR", help="Gets the figures and explain.json.")
@options.overwrite_option
@options.json_option
def command(
    models: tuple[str, ...],
    show: int,
    out: Path,
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Draw Grad-CAM maps under corruption, and measure how much of each lies in the lesion."""
    from robustbench_med.core.console import note
    from robustbench_med.core.storage import check_free
    from robustbench_med.data.masks.lesions import LesionMasks
    from robustbench_med.evaluation.model_sources import NamedModel
    from robustbench_med.evaluation.pictures.explain import explain
    from robustbench_med.evaluation.prepare import prepare_command

    masks = Path(folder) if (folder := settings.pop("masks")) else None  # here they mean no segmentation
    if masks is None and settings["limit"] is None:
        settings["limit"] = show
    check_free(out, overwrite)
    sweep = prepare_command([NamedModel(each) for each in models], settings)
    sweep.data.task.check_one_label("Grad-CAM", "For a segmenter, use: robustmed outlines")
    lesions = LesionMasks(masks, sweep.ids, sweep.data.fit) if masks else None
    out.mkdir(parents=True, exist_ok=True)
    found = explain(sweep, lesions, show, out)
    rows = [each.model_dump() for each in found]
    (out / "explain.json").write_text(json.dumps(rows, indent=2), encoding="utf-8")
    for model, score, layer in dict.fromkeys((each.model, each.score, each.layer) for each in found):
        note(f"{model}: the map is of {score}, at {layer}.")
    if as_json:
        print_json(rows)
    elif masks:
        figures = {"accuracy": "Acc", "in_lesion": "In lesion", "lesion_area": "Area"}
        figures |= {"in_lesion_when_wrong": "Wrong: in", "lesion_area_when_wrong": "Wrong: area"}
        print_by_model(rows, "", {"severity": "Sev", "n": "n", "empty_maps": "Empty"}, figures)
    note(f"Wrote {out}.")
