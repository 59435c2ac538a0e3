"""Where models look under corruption: Grad-CAM figures, and the share of each map inside the lesion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import inference
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import progress
from robustbench_med.core.errors import warn
from robustbench_med.core.storage import Record
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.data.masks.lesions import LesionMasks
from robustbench_med.evaluation.pictures.grad_cam import grad_cam
from robustbench_med.evaluation.sweep import Sweep, check_finite
from robustbench_med.models.foreign.classifier import ForeignClassifier


class Attention(Record):
    """Where one model looks under one condition. A share is None without masks, or without such images."""

    model: str
    seed: int | None
    corruption: str
    severity: int | float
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


@freed_memory_kept()
def explain(sweep: Sweep, masks: LesionMasks | None, shown: int, out: Path) -> list[Attention]:
    """Write a figure per condition of the first `shown` images, and give a row per model and condition."""
    for model in sweep.models:
        if isinstance(model.base, ForeignClassifier) and model.base.inputs.may_crop:
            warn(f"{model.record.name} resizes the image itself. If it crops too, its map is drawn too wide.")
    if sweep.own_predictions:
        corrupted = [
            m.record.slot(each) for m in sweep.models for each in sweep.conditions if not each.is_clean
        ]
        list(sweep.cells(finished=corrupted))  # computing the clean cells checks them against the user's own
    rows: dict[tuple[int, int], Attention] = {}
    labels = [sweep.data.classes[label] for label in sweep.data.labels[sweep.rows]]
    with progress("Explaining", len(sweep.conditions) * len(sweep.rows)) as advance:
        for number, corruptor in enumerate(sweep.corruptors):
            condition, panels, areas = corruptor.condition, [], []
            measures: list[list[tuple[float, bool]]] = [[] for _ in sweep.models]
            for index, (image, looks) in enumerate(_looks(sweep, corruptor)):
                if index < shown:
                    panels.append((image, looks))
                mask = masks.load(index) if masks else np.zeros(image.shape[1:], bool)
                areas.append(mask.mean())
                for kept, look in zip(measures, looks, strict=True):
                    kept.append((share_inside(look.heat, mask), look.predicted == labels[index]))
                advance(1)
            name = f"{condition.corruption.replace('/', '-')}-{condition.severity:g}.png"
            _draw(sweep, condition, panels, labels, masks).savefig(out / name, dpi=130)
            for place, (model, kept) in enumerate(zip(sweep.models, measures, strict=True)):
                shares, right = (np.array(column) for column in zip(*kept, strict=True))
                known = ~np.isnan(shares) & (masks is not None)
                rows[place, number] = Attention.model_validate(
                    {
                        **dict(model.record.slot(condition)),
                        "n": len(shares),
                        "accuracy": float(right.mean()),
                        "in_lesion": _mean(shares[known]),
                        "in_lesion_when_wrong": _mean(shares[known & ~right]),
                        "lesion_area": _mean(np.array(areas)[known]),
                        "lesion_area_when_wrong": _mean(np.array(areas)[known & ~right]),
                        "empty_maps": int(np.isnan(shares).sum()),
                        "score": model.base.explained_score,
                        "layer": panels[0][1][place].layer,
                        "figure": name,
                    }
                )
    return [rows[key] for key in sorted(rows)]


def share_inside(heat: NDArray[np.float32], mask: NDArray[np.bool_]) -> float:
    """The share of a map's sum that lies inside a mask; NaN for a map that is zero everywhere."""
    return float(heat[mask].sum() / heat.sum()) if heat.any() else float("nan")


def _mean(values: NDArray[np.float64]) -> float | None:
    return float(values.mean()) if len(values) else None


def _looks(sweep: Sweep, corruptor: Corruptor) -> Iterator[tuple[NDArray[np.uint8], Sequence[_Look]]]:
    """Each corrupted image with every model's look at it. The predictions are those of `evaluate`."""
    with sweep.adapted_to(corruptor, sweep.models):
        yield from _looks_by_batch(sweep, corruptor)


def _looks_by_batch(
    sweep: Sweep, corruptor: Corruptor
) -> Iterator[tuple[NDArray[np.uint8], Sequence[_Look]]]:
    for start in range(0, len(sweep.rows), sweep.batch_size):
        part = slice(start, start + sweep.batch_size)
        batch = sweep.batch(corruptor, part)
        images = batch.images
        by_model = []
        for model in sweep.models:
            classifier = model.classifier
            with inference(sweep.options.device, sweep.options.precision):
                output = classifier.infer(batch)
            raw = output.probabilities.cpu().double().numpy()
            check_finite(raw, model.record.slot(corruptor.condition), sweep.ids[part])
            confidence, predicted = torch.max(torch.from_numpy(classifier.calibrated(raw)), dim=1)
            maps = grad_cam(model.base, images, predicted.to(images.device))
            variance = output.extras.get(
                "variance_of_logits", output.probabilities.log().var(1, correction=0)
            )
            facts = predicted.tolist(), confidence.tolist(), variance.tolist()
            by_model.append(
                [
                    _Look(heat.copy(), classifier.classes[index], sure, variance, maps.layer)
                    for heat, index, sure, variance in zip(maps.values.cpu().numpy(), *facts, strict=True)
                ]
            )
        yield from zip(images.cpu().numpy(), zip(*by_model, strict=True), strict=True)


def _draw(
    sweep: Sweep,
    condition: Condition,
    panels: Sequence[tuple[NDArray[np.uint8], Sequence[_Look]]],
    labels: Sequence[str],
    masks: LesionMasks | None,
) -> Figure:
    columns = 2 + len(sweep.models)
    figure = Figure(figsize=(2.3 * columns, 2.65 * len(panels)), layout="constrained")
    for index, (axes, (image, looks)) in enumerate(
        zip(figure.subplots(len(panels), columns, squeeze=False), panels, strict=True)
    ):
        titles = [
            f"{sweep.ids[index]}\nlabel: {labels[index]}",
            f"{condition.corruption} {condition.severity:g}",
        ]
        titles += [
            f"{model.record.name}\n{look.predicted}, {look.confidence:.2f}; Var {look.variance:.2f}"
            for model, look in zip(sweep.models, looks, strict=True)
        ]
        pictures = [sweep.data.pixels[sweep.rows[index]], *[image] * (columns - 1)]
        for axis, title, picture in zip(axes, titles, pictures, strict=True):
            axis.imshow(np.broadcast_to(picture, (3, *picture.shape[1:])).transpose(1, 2, 0))
            axis.set_title(title, fontsize=9, parse_math=False)
            axis.set_axis_off()
        for axis, look in zip(axes[2:], looks, strict=True):
            axis.imshow(look.heat, cmap="inferno", alpha=0.55, vmin=0)
            if masks and 0 < (mask := masks.load(index)).mean() < 1:
                axis.contour(mask, [0.5], colors="white", linewidths=0.8)
    return figure
