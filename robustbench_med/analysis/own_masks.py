"""Checks that a segmenter predicts here the masks that it predicts in its owner's own loop.

A cell keeps no pixel. So the owner's masks are fitted as the images are, and held against the true masks as
the model's were. Then the two are compared in the counts that the figures rest on. That takes no inference.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robustbench_med.core.arrays import Floats, Indices
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.masks.files import MaskFiles
from robustbench_med.data.masks.fitted import Masks, fitted_masks
from robustbench_med.data.masks.values import spelled
from robustbench_med.data.targets.label_map import LabelMap
from robustbench_med.formats.run import Cell
from robustbench_med.metrics.edges import edge_pixels
from robustbench_med.metrics.mask_sums import IGNORED, PixelSample, predicted_mask_sums
from robustbench_med.runs.predictions.mask_folder import names_of_predicted_values, paired_ids
from robustbench_med.runs.predictions.mask_names import masks_by_id

MOST_DICE = 0.01  # by which the mean Dice may differ. It is the gate's tolerance
_SPECK = 10  # pixels that resizing may make or lose away from any edge


class MaskDifferences(NamedTuple):
    """How a model's masks differ from the user's, on the N images that both have."""

    ids: list[str]
    mean_dice: tuple[float, float]  # here and in the user's masks, over the images that have a lesion
    dice: Floats  # N: the size of the difference in each image's Dice
    changed_pixels: Floats  # N: the fewest that must differ
    explained_pixels: Floats  # N: how many would differ if the edges moved by a pixel, as resizing may do

    @property
    def differing_ids(self) -> list[str]:
        """The images that differ by more than resizing explains, the worst first."""
        excess = self.changed_pixels - self.explained_pixels
        return [self.ids[row] for row in np.argsort(-excess) if excess[row] > 0]

    @property
    def agree(self) -> bool:
        here, there = self.mean_dice
        return abs(here - there) <= MOST_DICE and not self.differing_ids


class OwnMasks:
    """A folder of the user's own predicted masks. Making it refuses one that cannot be checked against.

    Args:
        folder: with a mask for some of the images, under the image's name.
        data: the dataset, with its true masks.
        rows: those of its images that are evaluated.
        channels: the model's classes in its own order, which the masks' values may be the indices of.
    """

    def __init__(self, folder: Path, data: Dataset, rows: Indices, channels: Sequence[str]) -> None:
        if data.masks is None:
            raise InputError(f"{folder} is a folder, but this model gives no masks. Check --check-against.")
        files = masks_by_id(folder)
        row_of = {data.ids[row]: row for row in rows}
        pairs = paired_ids(list(row_of), list(files), folder)
        if not pairs:
            raise InputError(
                f"No mask of {folder}, such as '{next(iter(files))}', is named as one of these images, such "
                f"as '{next(iter(row_of))}'. Name each after its image, and check --split."
            )
        self._ids = list(pairs)
        predicted_masks = _fitted([files[name] for name in pairs.values()], folder, data, channels)
        sums, edges = [], []
        for position, image_id in enumerate(self._ids):
            (predicted,), (mask,) = (
                predicted_masks[np.array([position])],
                data.masks[np.array([row_of[image_id]])],
            )
            predicted = np.where(predicted == IGNORED, 0, predicted).astype(np.uint8)
            sums.append(predicted_mask_sums(predicted, mask, len(data.classes)))
            edges.append(sum(len(edge_pixels(predicted == index)) for index in range(1, len(data.classes))))
        self._sums, self._edges = np.stack(sums), np.array(edges, float)

    def differences(self, cell: Cell) -> MaskDifferences:
        """Compare a model's clean cell with the folder."""
        position_of = {image_id: position for position, image_id in enumerate(cell.ids)}
        cell = cell.take([position_of[image_id] for image_id in self._ids])
        ours, theirs = (
            PixelSample(cell.labels, sums, cell.classes, np.arange(len(self._ids)))
            for sums in (cell.probabilities, self._sums)
        )
        in_hits = ours.sum("overlap") - theirs.sum("overlap")
        in_false_alarms = ours.predicted - theirs.predicted - in_hits
        changed = (np.abs(in_hits) + np.abs(in_false_alarms))[:, ours.foreground].sum(axis=1)
        n_with_lesion = max(1, int(ours.has_lesion.sum()))
        return MaskDifferences(
            ids=self._ids,
            mean_dice=(float(ours.dice.sum() / n_with_lesion), float(theirs.dice.sum() / n_with_lesion)),
            dice=np.abs(ours.dice - theirs.dice),
            changed_pixels=changed,
            explained_pixels=self._edges + _SPECK,
        )


def _fitted(files: Sequence[Path], folder: Path, data: Dataset, channels: Sequence[str]) -> Masks:
    """The predicted masks at the protocol size, as maps of the data's classes."""
    store = MaskFiles(files, [[file] for file in files], checks_images=False)
    fitted = fitted_masks(store, len(files), str(folder.resolve()), data.fit)
    if fitted.problems:
        reasons = listing(fitted.problems.values(), 3)
        raise InputError(f"Some masks in {folder} cannot be used: {reasons}. Check --check-against.")
    values = set().union(*fitted.values_by_mask)
    names = names_of_predicted_values(values, data.classes, {}, LabelMap(data.record.spec.map_labels or {}))
    if names.keys() != values or not set(names.values()) <= set(data.classes):
        if max(values) >= len(channels):
            raise InputError(
                f"The masks of {folder} have the values {listing(map(spelled, sorted(values)))}, and the "
                f"classes are {listing(data.classes)}. Save them with the true masks' values, or check "
                "--check-against."
            )
        names = {value: channels[value] for value in values}
    return fitted.as_classes(names, data.classes)
