"""Draws the true and the predicted outlines on the images that a segmenter does worst on."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from robustbench_med.analysis.mistakes import dice_by_image
from robustbench_med.compute.devices import inference
from robustbench_med.core.classes import class_indices
from robustbench_med.core.errors import InputError
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.cell_file import file_name
from robustbench_med.formats.run import Cell

_ACROSS = 4
_TRUE = {"colors": "white", "linestyles": "dashed"}
_PREDICTED = ("cyan", "lime", "yellow", "magenta", "orange")  # by class


def draw_outlines(sweep: Sweep, shown: int, out: Path) -> list[Path]:
    """Write a picture for each model and condition."""
    if not sweep.data.task.dense:
        raise InputError("Outlines are for segmenters. For a classifier, use: robustmed explain")
    out.mkdir(parents=True, exist_ok=True)
    paths = []
    for cell in sweep.cells():
        paths.append(out / Path(file_name(cell.slot)).with_suffix(".png"))
        sheet(sweep, cell, shown).savefig(paths[-1], dpi=110)
    return paths


def sheet(sweep: Sweep, cell: Cell, shown: int) -> Figure:
    """The cell's worst images, with the pixels that the model saw."""
    data, dice = sweep.data, dice_by_image(cell)
    assert data.masks is not None
    worst = np.argsort(dice, kind="stable")[:shown]
    model = next(each for each in sweep.models if each.record.owns(cell.slot))
    corruptor = sweep.corruptors[sweep.conditions.index(cell.slot.condition)]
    (batch,) = sweep.batches(corruptor).of([sweep.rows[worst]])
    with sweep.adapted_to(corruptor, [model]), inference(sweep.options.device, sweep.options.precision):
        probabilities = model.classifier.infer(batch).probabilities.cpu().numpy()
    predicted = probabilities[:, class_indices(data.classes, model.classifier.classes)].argmax(axis=1)
    down = -(-len(worst) // _ACROSS)
    figure = Figure(figsize=(10, 2.7 * down + 0.4), layout="constrained")
    for axis in (axes := list(figure.subplots(down, _ACROSS, squeeze=False).flat)):
        axis.set_axis_off()
    for axis, place, image, truth, own in zip(
        axes, worst, batch.images.cpu(), data.masks[sweep.rows[worst]], predicted, strict=False
    ):
        axis.imshow(image.expand(3, -1, -1).permute(1, 2, 0))
        for index in range(1, len(data.classes)):
            for mask, look in ((own, {"colors": _PREDICTED[(index - 1) % len(_PREDICTED)]}), (truth, _TRUE)):
                if 0 < (mask == index).mean() < 1:
                    axis.contour(mask == index, [0.5], linewidths=1, **look)
        axis.set_title(f"{cell.ids[place][-28:]}\nDice {dice[place]:.2f}", fontsize=8, parse_math=False)
    figure.suptitle(
        f"{cell.slot}: the lowest Dice. White dashes are the truth, and colours the prediction",
        parse_math=False,
    )
    return figure
