"""Hands a dataset's images to the stages of a training."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.references import Reference
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import Batch
from robustbench_med.training.augment import augment, augmix
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.robust_batch import RobustBatch
from robustbench_med.training.users_augmentation import UsersAugmentation

Rows = NDArray[np.int64]
_TRIAL_IMAGES = 32  # enough for an augmentation that seldom acts to act


def balanced_chances(labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each image's chance of being drawn, such that every class has the same.

    Example:
        >>> balanced_chances(np.array([0, 0, 1])).tolist()
        [0.25, 0.25, 0.5]
    """
    weights = 1 / np.bincount(labels)[labels]
    return np.asarray(weights / weights.sum())


def epoch_order(rows: Rows, chances: NDArray[np.float64] | None, rng: np.random.Generator) -> Rows:
    """An epoch's images: each once or, with `chances`, as many drawn with replacement."""
    return rng.permutation(rows) if chances is None else rng.choice(rows, len(rows), p=chances)


@dataclass(frozen=True)
class BatchLoader:
    """Reads a dataset's images by row onto the device, and augments them as a recipe says."""

    data: Dataset
    recipe: Recipe
    seed: int
    device: torch.device
    precision: str

    @cached_property
    def corruptors(self) -> list[Corruptor]:
        return self.recipe.corruptors()

    @cached_property
    def _users_augmentation(self) -> UsersAugmentation | None:
        reference = Reference.parse(self.recipe.augment)
        return UsersAugmentation(reference) if reference else None

    def check_augmentation(self) -> None:
        """Try the user's own augmentation, if the recipe has one, before anything is trained."""
        if self._users_augmentation:
            rows, masks = self.data.rows("train", _TRIAL_IMAGES), self.data.masks
            parts = [self.data.images(rows), *([] if masks is None else [masks[rows][:, None]])]
            self._users_augmentation.check(np.concatenate(parts, axis=1), with_masks=masks is not None)

    def identity(self) -> list[object]:
        """All that determines the batches, beside the recipe's keys."""
        conditions = [corruptor.identity(self.data.channels) for corruptor in self.corruptors]
        return [self.data.record.identity(), conditions, self.seed, str(self.device), self.precision]

    def augmented(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        """Augment images. A fault comes first and any other corruption last, as in an evaluation."""
        batch = RobustBatch(self.data, rows, self.corruptors, self.recipe.robust_share, rng)
        pixels = augmix(batch.images(self.device), rng) if self.recipe.augmix else batch.images(self.device)
        return batch.corrupted(self._transformed(pixels, rng, with_masks=False))

    def augmented_with_masks(self, rows: Rows, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Augment images, with each one's mask as a further channel while it is flipped and turned."""
        batch = RobustBatch(self.data, rows, self.corruptors, self.recipe.robust_share, rng)
        both = np.concatenate([batch.images(self.device), batch.masks()[:, None]], axis=1)
        turned = self._transformed(both, rng, with_masks=True)
        return batch.corrupted(turned[:, :-1]), batch.moved(turned[:, -1]).long()

    def _transformed(
        self, pixels: NDArray[np.uint8], rng: np.random.Generator, *, with_masks: bool
    ) -> Tensor:
        """The images on the device, after the user's augmentation or else the flips and the rotation."""
        if self._users_augmentation:
            return to_device(self._users_augmentation(pixels, rng, with_masks=with_masks), self.device)
        return augment(to_device(pixels, self.device), self.recipe, rng)

    def in_batches(self, rows: Rows) -> list[Rows]:
        """The rows in nearly equal batches of at most the recipe's size."""
        return np.array_split(rows, math.ceil(len(rows) / self.recipe.batch_size))

    def validation(self) -> Iterator[Batch]:
        """The validation images, with the draws of `evaluate --split val`, so that the history agrees."""
        for rows in self.in_batches(self.data.rows("val")):
            ids = [self.data.ids[row] for row in rows]
            yield Batch(to_device(self.data.images(rows), self.device), ids, (0, *CLEAN))
