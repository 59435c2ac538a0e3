"""The task in which each pixel has one of several classes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robustbench_med.core.errors import InputError
from robustbench_med.metrics.curves import RATES, Curves
from robustbench_med.metrics.mask_sums import BY_BIN, SUMS, PixelSample
from robustbench_med.metrics.sample import DEFAULT_BINS, group_numbers
from robustbench_med.tasks.task import Headlines, Outputs, Targets, Task, WorstCases

if TYPE_CHECKING:
    from torch import Tensor, nn


class Segmentation(Task):
    """A target is an image's number of pixels of each class, and an output its `pixel_sums`."""

    name = "segmentation"
    dense = True

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Targets:
        raise NotImplementedError("A segmentation's targets come from its masks.")

    def activate(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(dim=1)

    def loss(self) -> "nn.Module":
        from robustbench_med.tasks.losses import MaskLoss  # it loads torch

        return MaskLoss(dice=True, cross_entropy=True)

    def to_columns(self, targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Mapping[str, Any]:
        sample, columns = PixelSample(targets, outputs, tuple(classes), np.arange(len(targets))), {}
        for index, name in enumerate(classes):
            columns[f"pixels_{name}"] = targets[:, index]
            columns |= {f"{key}_{name}": sample.sum(key)[:, index] for key in SUMS}
            columns |= {f"{key}_{name}": pa.array(list(sample.by_bin(key)[:, index])) for key in BY_BIN}
        return columns

    def from_columns(self, table: pa.Table, classes: Sequence[str]) -> tuple[Targets, Outputs]:
        sums = [
            np.column_stack([table[f"{key}_{name}"].to_pylist() for key in (*SUMS, *BY_BIN)])
            for name in classes
        ]
        return np.stack([table[f"pixels_{name}"].to_numpy() for name in classes], axis=1), np.stack(
            sums, axis=1
        )

    def outputs_differ(self, first: Outputs, second: Outputs, rounding: float) -> NDArray[Any]:
        """By their squared errors, which any change moves and rounding hardly does."""
        now, before = (outputs[:, :, SUMS.index("brier")] for outputs in (first, second))
        return np.asarray(~np.isclose(now, before, rtol=10 * rounding, atol=0.5).all(axis=1))

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> PixelSample:
        if bins != DEFAULT_BINS:
            raise InputError(f"A segmentation keeps its pixels in {DEFAULT_BINS} bins. Leave out --bins.")
        return PixelSample(targets, outputs, tuple(classes), group_numbers(groups))

    def headlines(self, ordinal: bool) -> Headlines:
        everything = ("dice", "iou", "miou", "hd95", "ece", "ace", "nll", "brier")
        return Headlines(
            agreement="dice",
            calibration="ece",
            loss="nll",
            tabled=("dice", "hd95", "ece", "ace"),
            compared=everything,
            printed=(*everything[:4], "empty_specificity", *everything[4:]),
            unit="pixels",
            misaligned=("elastic_transform", "zoom_blur"),
        )

    def decisions(self, sample: PixelSample) -> Targets:
        """None are kept."""
        return np.zeros((len(sample.groups), 0))

    def collapse(self, sample: PixelSample) -> str | None:
        """The class that is all that is predicted in at least 95% of the images that have another too."""
        for index, name in enumerate(sample.classes):
            mixed = sample.pixels[:, index] < sample.pixels.sum(axis=1)
            is_all = (sample.predicted[:, index] == sample.predicted.sum(axis=1))[mixed]
            if mixed.any() and is_all.mean() >= 0.95:
                return f"all '{name}' in {is_all.mean():.0%} of the images"
        return None

    def groups_found(self, sample: PixelSample) -> dict[str, int]:
        counts = sample.count_groups(sample.sum("overlap") > 0).tolist()
        return {f"dice_{name}": count for name, count in zip(sample.classes, counts, strict=True)}

    def curves(self, sample: PixelSample) -> Curves:
        curves = Curves.from_sums([sample.by_bin(key).sum(axis=(0, 1)).tolist() for key in BY_BIN], [], None)
        dice = sample.dice[sample.is_scored]
        return curves.model_copy(update={"spread": np.quantile(dice, RATES).tolist() if len(dice) else None})

    def worst_cases(self, sample: PixelSample, clean: PixelSample | None) -> WorstCases:
        """The images with the lowest Dice, and those that lose the most. A rightly empty one has 1."""

        def largest_first(losses: NDArray[Any]) -> list[int]:
            return [image for image in np.argsort(-losses, kind="stable").tolist() if losses[image] > 0]

        dice = np.where(sample.is_scored, sample.dice, 1.0)
        columns = {"dice": dice.tolist(), "dice_clean": [None] * len(dice)}
        if clean is None:
            return WorstCases(largest_first(1 - dice), [], columns)
        clean_dice = np.where(clean.is_scored, clean.dice, 1.0)
        columns["dice_clean"] = clean_dice.tolist()
        return WorstCases(largest_first(1 - dice), largest_first(clean_dice - dice), columns)
