"""Draws the true and the predicted outlines on the images that a segmenter does worst on."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from robustbench_med.compute.devices import inference
from robustbench_med.core.conditions import scales_of
from robustbench_med.evaluation.pixel_outputs import predicted_masks
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.cell_file import file_name
from robustbench_med.formats.run import Cell
from robustbench_med.tasks import Feature
from robustbench_med.tasks.segmentation import dice_by_image

_COLUMNS = 4
_COLOURS = ("cyan", "lime", "yellow", "magenta", "orange")  # of the predicted outlines, by class


def draw_outlines(sweep: Sweep, shown: int, out: Path) -> list[Path]:
    """Write a picture of the `shown` worst images for each model and condition, and give their paths."""
    sweep.data.task.require(Feature.OUTLINES)
    out.mkdir(parents=True, exist_ok=True)
    paths = []
    for cell in sweep.cells():
        paths.append(out / Path(file_name(cell.slot)).with_suffix(".png"))
        sheet(sweep, cell, shown).savefig(paths[-1], dpi=110)
    return paths


def sheet(sweep: Sweep, cell: Cell, shown: int) -> Figure:
    """The cell's worst images, with the pixels that the model saw."""
    data, dice = sweep.data, dice_by_image(cell.labels, cell.probabilities, cell.classes)
    assert data.masks is not None
    worst = np.argsort(dice, kind="stable")[:shown]
    model = next(model for model in sweep.models if model.record.owns(cell.slot))
    corruptor = sweep.corruptors[sweep.conditions.index(cell.slot.condition)]
    (batch,) = sweep.batches(corruptor).of([sweep.rows[worst]])
    with sweep.adapted_to(corruptor, [model]), inference(sweep.options.device, sweep.options.precision):
        probabilities = model.classifier.infer(batch).probabilities.cpu().numpy()
    predicted = predicted_masks(model.classifier, data, probabilities)
    moved = sweep.batches(corruptor).moved_masks(sweep.rows[worst])
    masks, images = data.masks[sweep.rows[worst]] if moved is None else moved, batch.images.cpu()

    rows = math.ceil(len(worst) / _COLUMNS)
    figure = Figure(figsize=(10, 2.7 * rows + 0.4), layout="constrained")
    axes = list(figure.subplots(rows, _COLUMNS, squeeze=False).flat)
    for axis in axes:
        axis.set_axis_off()
    for axis, place, image, mask, prediction in zip(axes, worst, images, masks, predicted, strict=False):
        axis.imshow(image.expand(3, -1, -1).permute(1, 2, 0))
        for label in range(1, len(data.classes)):  # 0 is the background
            _outline(axis, prediction == label, colors=_COLOURS[(label - 1) % len(_COLOURS)])
            _outline(axis, mask == label, colors="white", linestyles="dashed")
        axis.set_title(f"{cell.ids[place][-28:]}\nDice {dice[place]:.2f}", fontsize=8, parse_math=False)
    figure.suptitle(
        f"{cell.slot.title(scales_of(sweep.conditions))}: the lowest Dice. "
        "White dashes are the truth, and colours the prediction",
        parse_math=False,
    )
    return figure


def _outline(axis: Axes, region: NDArray[np.bool_], **style: Any) -> None:
    if region.any() and not region.all():
        axis.contour(region, [0.5], linewidths=1, **style)
