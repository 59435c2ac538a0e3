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
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import Batch
from robustbench_med.training.augment import augment, augmix
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.robust_batch import RobustBatch

Rows = NDArray[np.int64]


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

    def identity(self) -> list[object]:
        """All that determines the batches, beside the recipe's keys."""
        conditions = [corruptor.identity(self.data.channels) for corruptor in self.corruptors]
        return [self.data.record.identity(), conditions, self.seed, str(self.device), self.precision]

    def augmented(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        """Augment images. A fault comes first and any other corruption last, as in an evaluation."""
        batch = RobustBatch(self.data, rows, self.corruptors, self.recipe.robust_share, rng)
        pixels = augmix(batch.images(self.device), rng) if self.recipe.augmix else batch.images(self.device)
        return batch.corrupted(augment(to_device(pixels, self.device), self.recipe, rng))

    def augmented_with_masks(self, rows: Rows, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Augment images, with each one's mask as a further channel while it is flipped and turned."""
        batch = RobustBatch(self.data, rows, self.corruptors, self.recipe.robust_share, rng)
        both = np.concatenate([batch.images(self.device), batch.masks()[:, None]], axis=1)
        turned = augment(to_device(both, self.device), self.recipe, rng)
        return batch.corrupted(turned[:, :-1]), batch.moved(turned[:, -1]).long()

    def in_batches(self, rows: Rows) -> list[Rows]:
        """The rows in nearly equal batches of at most the recipe's size."""
        return np.array_split(rows, math.ceil(len(rows) / self.recipe.batch_size))

    def validation(self) -> Iterator[Batch]:
        """The validation images, with the draws of `evaluate --split val`, so that the history agrees."""
        for rows in self.in_batches(self.data.rows("val")):
            ids = [self.data.ids[row] for row in rows]
            yield Batch(to_device(self.data.images(rows), self.device), ids, (0, *CLEAN))
