"""Where models look under corruption: Grad-CAM figures, and the share of each map inside the lesion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import inference
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import progress
from robustbench_med.core.errors import warn
from robustbench_med.core.storage import Record
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.corruptions.on_data import moved_masks
from robustbench_med.data.masks.lesions import LesionMasks
from robustbench_med.data.masks.values import FOREGROUND
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.evaluation.pictures.grad_cam import grad_cam
from robustbench_med.evaluation.sweep import Sweep, check_finite
from robustbench_med.models.classifier import Batch
from robustbench_med.models.foreign.classifier import ForeignClassifier


class Attention(Record):
    """Where one model looks under one condition. A share is None without masks, or without such images."""

    model: str
    seed: int | None
    corruption: str
    severity: int | float
    unit: str | None = None  # of an acquisition fault's level
    n: int
    accuracy: float
    in_lesion: float | None
    in_lesion_when_wrong: float | None
    lesion_area: float | None
    lesion_area_when_wrong: float | None
    empty_maps: int
    score: str
    layer: str
    figure: str


@dataclass(frozen=True)
class _Look:
    """One model's view of one image."""

    heat: NDArray[np.float32]
    predicted: str
    confidence: float
    variance: float
    layer: str


class _Panel(NamedTuple):
    """One corrupted image, C×H×W, with every model's look at it."""

    image: NDArray[np.uint8]
    looks: Sequence[_Look]


class _Measure(NamedTuple):
    """How one map lies on its image's lesion."""

    in_lesion: float  # NaN for an empty map
    lesion_area: float
    is_right: bool


@dataclass(frozen=True)
class _LesionsUnder:
    """The lesions of a sweep's images under one condition, which may have moved them."""

    corruptor: Corruptor
    lesions: LesionMasks
    sweep: Sweep

    def load(self, index: int) -> NDArray[np.bool_]:
        """As `LesionMasks.load`."""
        if not self.corruptor.moves_masks:
            return self.lesions.load(index)
        masks, sweep = self.lesions.masks, self.sweep
        (classes,) = moved_masks(
            masks, [index], [sweep.ids[index]], sweep.data.fit, self.corruptor, sweep.options.seed
        )
        return np.asarray(classes == masks.classes.index(FOREGROUND))


@freed_memory_kept()
def explain(sweep: Sweep, lesions: LesionMasks | None, shown: int, out: Path) -> list[Attention]:
    """Write a figure per condition, and give a row per model and condition.

    Args:
        sweep: the models, images and conditions.
        lesions: the masks of the sweep's images. Without them, no share is measured.
        shown: how many of the first images each figure has.
        out: the folder for the figures.
    """
    for model in sweep.models:
        if isinstance(model.base, ForeignClassifier) and model.base.inputs.may_crop:
            warn(f"{model.record.name} resizes the image itself. If it crops too, its map is drawn too wide.")
    if sweep.own_predictions:
        conditions = [condition for condition in sweep.conditions if not condition.is_clean]
        corrupted = [model.record.slot(condition) for model in sweep.models for condition in conditions]
        list(sweep.cells(finished=corrupted))  # computing the clean cells checks them against the user's own
    labels = [sweep.data.classes[label] for label in sweep.data.labels[sweep.rows]]
    rows_by_model: list[list[Attention]] = [[] for _ in sweep.models]
    with progress("Explaining", len(sweep.conditions) * len(sweep.rows)) as advance:
        for corruptor in sweep.corruptors:
            condition, drawn = corruptor.condition, []
            masks = _LesionsUnder(corruptor, lesions, sweep) if lesions else None
            measures_by_model: list[list[_Measure]] = [[] for _ in sweep.models]
            for index, panel in enumerate(_panels(sweep, corruptor)):
                if index < shown:
                    drawn.append(panel)
                mask = masks.load(index) if masks else np.zeros(panel.image.shape[1:], bool)
                for measures, look in zip(measures_by_model, panel.looks, strict=True):
                    is_right = look.predicted == labels[index]
                    measures.append(_Measure(share_inside(look.heat, mask), mask.mean(), is_right))
                advance(1)
            figure = f"{condition.corruption.replace('/', '-')}-{condition.severity:.10g}.png"
            _draw(sweep, condition, drawn, labels, masks).savefig(out / figure, dpi=130)
            for number, model in enumerate(sweep.models):
                about = {
                    **dict(model.record.slot(condition)),
                    "unit": condition.unit,
                    "score": model.base.explained_score,
                    "layer": drawn[0].looks[number].layer,
                    "figure": figure,
                }
                means = _means(measures_by_model[number], has_masks=masks is not None)
                rows_by_model[number].append(Attention.model_validate(about | means))
    return [row for rows in rows_by_model for row in rows]


def share_inside(heat: NDArray[np.float32], mask: NDArray[np.bool_]) -> float:
    """The share of an H×W map's sum that lies inside a mask; NaN for a map that is zero everywhere.

    Example:
        >>> share_inside(np.array([[3.0, 1.0]]), np.array([[True, False]]))
        0.75
    """
    return float(heat[mask].sum() / heat.sum()) if heat.any() else float("nan")


def _means(measures: Sequence[_Measure], *, has_masks: bool) -> dict[str, float | None]:
    """The figures of an `Attention`. An image with an empty map counts in no share."""
    in_lesion, lesion_area, is_right = (np.array(column) for column in zip(*measures, strict=True))
    is_empty = np.isnan(in_lesion)
    counts = ~is_empty & has_masks

    def mean(values: NDArray[np.float64]) -> float | None:
        return float(values.mean()) if len(values) else None

    return {
        "n": len(measures),
        "accuracy": float(is_right.mean()),
        "in_lesion": mean(in_lesion[counts]),
        "in_lesion_when_wrong": mean(in_lesion[counts & ~is_right]),
        "lesion_area": mean(lesion_area[counts]),
        "lesion_area_when_wrong": mean(lesion_area[counts & ~is_right]),
        "empty_maps": int(is_empty.sum()),
    }


def _panels(sweep: Sweep, corruptor: Corruptor) -> Iterator[_Panel]:
    """The sweep's images under one condition. The predictions are those of `evaluate`."""
    with sweep.adapted_to(corruptor, sweep.models):
        for start in range(0, len(sweep.rows), sweep.batch_size):
            part = slice(start, start + sweep.batch_size)
            batch = sweep.batch(corruptor, part)
            looks_by_model = [
                _looks(sweep, model, batch, corruptor.condition, sweep.ids[part]) for model in sweep.models
            ]
            for image, *looks in zip(batch.images.cpu().numpy(), *looks_by_model, strict=True):
                yield _Panel(image, looks)


def _looks(
    sweep: Sweep, model: LoadedModel, batch: Batch, condition: Condition, ids: Sequence[str]
) -> list[_Look]:
    """One model's look at each image of a batch."""
    classifier = model.classifier
    with inference(sweep.options.device, sweep.options.precision):
        output = classifier.infer(batch)
    probabilities = output.probabilities.cpu().double().numpy()
    check_finite(probabilities, model.record.slot(condition), ids)
    confidences, predicted = torch.max(torch.from_numpy(classifier.calibrated(probabilities)), dim=1)
    maps = grad_cam(model.base, batch.images, predicted.to(batch.images.device))
    variances = output.extras.get("variance_of_logits", output.probabilities.log().var(1, correction=0))
    columns = maps.values.cpu().numpy(), predicted.tolist(), confidences.tolist(), variances.tolist()
    return [
        _Look(heat.copy(), classifier.classes[index], confidence, variance, maps.layer)
        for heat, index, confidence, variance in zip(*columns, strict=True)
    ]


def _draw(
    sweep: Sweep,
    condition: Condition,
    panels: Sequence[_Panel],
    labels: Sequence[str],
    masks: _LesionsUnder | None,
) -> Figure:
    """A row for each image: clean, corrupted, and then under each model's map, with the lesion outlined."""
    columns = 2 + len(sweep.models)
    figure = Figure(figsize=(2.3 * columns, 2.65 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), columns, squeeze=False)

    def show(axis: Axes, picture: NDArray[np.uint8], title: str) -> None:
        axis.imshow(np.broadcast_to(picture, (3, *picture.shape[1:])).transpose(1, 2, 0))
        axis.set_title(title, fontsize=9, parse_math=False)
        axis.set_axis_off()

    for index, (image, looks) in enumerate(panels):
        clean_axis, corrupted_axis, *model_axes = grid[index]
        show(clean_axis, sweep.data.pixels[sweep.rows[index]], f"{sweep.ids[index]}\nlabel: {labels[index]}")
        show(corrupted_axis, image, str(condition))
        mask = masks.load(index) if masks else None
        for axis, model, look in zip(model_axes, sweep.models, looks, strict=True):
            show(
                axis,
                image,
                f"{model.record.name}\n{look.predicted}, {look.confidence:.2f}; Var {look.variance:.2f}",
            )
            axis.imshow(look.heat, cmap="inferno", alpha=0.55, vmin=0)
            if mask is not None and 0 < mask.mean() < 1:
                axis.contour(mask, [0.5], colors="white", linewidths=0.8)
    return figure
