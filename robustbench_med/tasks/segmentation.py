"""The task in which each pixel has one of several classes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from robustbench_med.core.arrays import Floats
from robustbench_med.core.errors import InputError
from robustbench_med.metrics.curves import RATES, Curves
from robustbench_med.metrics.mask_sums import BY_BIN, IGNORED, SUMS, PixelSample
from robustbench_med.metrics.naming import better_naming_of_channels
from robustbench_med.metrics.sample import DEFAULT_BINS, group_numbers
from robustbench_med.tasks.features import WITHOUT_ONE_LABEL, Feature
from robustbench_med.tasks.task import CROSS_ENTROPY, Headlines, Outputs, Targets, Task, WorstCases

if TYPE_CHECKING:
    from torch import nn

    from robustbench_med.tasks.outputs import OutputRules

# The metrics whose sums a stored cell may lack, each with one of those sums.
_SUM_OF_METRIC = {
    "surface_dice": "surface_dice",
    "lesion_sensitivity": "found_lesions",
    "false_lesions_per_image": "false_lesions",
}


def dice_by_image(targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Floats:
    """Each image's Dice, by which its mistakes are ranked. An image that is rightly empty gets 1."""
    sample = PixelSample(targets, outputs, tuple(classes), np.arange(len(targets)))
    return np.where(sample.is_scored, sample.dice, 1.0)


class Segmentation(Task):
    """A target is an image's number of pixels of each class, and an output its `pixel_sums`."""

    name = "segmentation"
    loss_names = (CROSS_ENTROPY, "dice", "dice+cross-entropy")
    ignored_label = IGNORED
    refusals = WITHOUT_ONE_LABEL | {
        Feature.DROPOUT: "The built-in segmenters have no dropout. Leave that key out.",
        Feature.MOVED_IMAGES: (
            "{subject} would move the images off their masks. Leave that out of the recipe."
        ),
        Feature.OBLONG_IMAGES: "A segmenter takes square images. Resize them first, as --fit squash does.",
        Feature.PROBABILITY_VIEWS: (
            "A segmentation's run keeps no pixel's probability, so it takes neither --positive nor "
            "--calibrate. Fit a temperature before evaluating: robustmed calibrate"
        ),
        Feature.ENSEMBLE: "A segmentation's run keeps no pixel's probability, so it makes no ensemble.",
        Feature.GRAD_CAM: (
            "Grad-CAM is for images with one label each, and this task is {task}. "
            "For a segmenter, use: robustmed outlines"
        ),
    }

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Targets:
        raise NotImplementedError("A segmentation's targets come from its masks.")

    def label_columns(self, targets: Targets, classes: Sequence[str]) -> dict[str, Any]:
        """None: the labels are in the masks' files."""
        return {}

    def class_counts(self, targets: Targets, classes: Sequence[str]) -> NDArray[Any]:
        """The number of pixels of each class."""
        return np.asarray(targets.sum(axis=0))

    def loss(self, name: str | None = None) -> "nn.Module":
        from robustbench_med.tasks.losses import MaskLoss

        terms = (name or "dice+cross-entropy").split("+")
        return MaskLoss(dice="dice" in terms, cross_entropy=CROSS_ENTROPY in terms)

    def on_single_cases(self, loss: "nn.Module") -> "nn.Module":
        from robustbench_med.tasks.losses import OnSampledPixels

        return OnSampledPixels(loss)

    def output_rules(self) -> "OutputRules":
        from robustbench_med.tasks.outputs import PixelOutputs

        return PixelOutputs()

    def better_naming_of_pixels(
        self, images: Iterable[tuple[NDArray[Any], NDArray[Any]]], classes: Sequence[str]
    ) -> dict[str, str]:
        count = len(classes)
        confusion = np.zeros((count, count), np.int64)  # pixels by predicted class, and then by true class
        for probabilities, mask in images:
            known = mask != IGNORED
            np.add.at(confusion, (probabilities.argmax(axis=0)[known], mask[known]), 1)
        return better_naming_of_channels(confusion, tuple(classes))

    def to_columns(self, targets: Targets, outputs: Outputs, classes: Sequence[str]) -> Mapping[str, Any]:
        sample = PixelSample(targets, outputs, tuple(classes), np.arange(len(targets)))
        columns = {}
        for index, name in enumerate(classes):
            columns[f"pixels_{name}"] = targets[:, index]
            columns |= {f"{key}_{name}": sample.sum(key)[:, index] for key in SUMS}
            columns |= {f"{key}_{name}": pa.array(list(sample.by_bin(key)[:, index])) for key in BY_BIN}
        return columns

    def from_columns(self, table: pa.Table, classes: Sequence[str]) -> tuple[Targets, Outputs]:
        pixels, sums = [], []
        for name in classes:
            pixels.append(table[f"pixels_{name}"].to_numpy())
            sums.append(np.column_stack([table[f"{key}_{name}"].to_pylist() for key in (*SUMS, *BY_BIN)]))
        return np.stack(pixels, axis=1), np.stack(sums, axis=1)

    def unmeasured(self, outputs: Outputs) -> tuple[str, ...]:
        """A sum that was not stored is NaN."""
        return tuple(
            key for key, name in _SUM_OF_METRIC.items() if np.isnan(outputs[:, :, SUMS.index(name)]).any()
        )

    def outputs_differ(self, first: Outputs, second: Outputs, rounding: float) -> NDArray[Any]:
        """Compare the sums of squared errors, which any change moves and rounding hardly does."""
        brier = SUMS.index("brier")
        is_close = np.isclose(first[:, :, brier], second[:, :, brier], rtol=10 * rounding, atol=0.5)
        return np.asarray(~is_close.all(axis=1))

    def sample(
        self, targets: Targets, outputs: Outputs, classes: Sequence[str], groups: Sequence[str], bins: int
    ) -> PixelSample:
        if bins != DEFAULT_BINS:
            raise InputError(f"A segmentation keeps its pixels in {DEFAULT_BINS} bins. Leave out --bins.")
        return PixelSample(targets, outputs, tuple(classes), group_numbers(groups))

    def headlines(self, ordinal: bool) -> Headlines:
        of_masks, of_probabilities = ("dice", "iou", "miou", "hd95"), ("ece", "ace", "nll", "brier")
        of_lesions = ("surface_dice", "lesion_sensitivity", "false_lesions_per_image", "empty_specificity")
        return Headlines(
            agreement="dice",
            calibration="ece",
            loss="nll",
            tabled=("dice", "hd95", "ece", "ace"),
            compared=(*of_masks, *of_probabilities),
            printed=(*of_masks, *of_lesions, *of_probabilities),
            unit="pixels",
            misaligned=("elastic_transform", "zoom_blur"),
        )

    def decisions(self, sample: PixelSample) -> Targets:
        """None are kept."""
        return np.zeros((len(sample.groups), 0))

    def collapse(self, sample: PixelSample) -> str | None:
        """The class that is all that is predicted in at least 95% of the images that have another too."""
        for index, name in enumerate(sample.classes):
            has_other_classes = sample.pixels[:, index] < sample.pixels.sum(axis=1)
            is_filled = (sample.predicted[:, index] == sample.predicted.sum(axis=1))[has_other_classes]
            if has_other_classes.any() and is_filled.mean() >= 0.95:
                return f"all '{name}' in {is_filled.mean():.0%} of the images"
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
