"""Hands a dataset's images to the stages of a training."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.corruptions.conditions import CLEAN, Condition
from robustbench_med.data.dataset import Dataset
from robustbench_med.devices import to_device
from robustbench_med.models.classifier import Batch
from robustbench_med.training.augment import augment, corrupt_some
from robustbench_med.training.recipe import Recipe

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Feed:
    data: Dataset
    recipe: Recipe
    seed: int
    device: torch.device
    precision: str

    @cached_property
    def conditions(self) -> list[Condition]:
        return self.recipe.conditions()

    def identity(self) -> list[object]:
        """All that determines the batches, beside the recipe's keys."""
        conditions = [each.identity() for each in self.conditions]
        return [self.data.record.identity(), conditions, self.seed, str(self.device), self.precision]

    def augmented(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        """Corrupted last and at the protocol size, as in an evaluation."""
        images = augment(to_device(self.data.images(rows), self.device), self.recipe, rng)
        return (
            corrupt_some(images, self.conditions, self.recipe.robust_share, rng)
            if self.conditions
            else images
        )

    def in_batches(self, rows: Rows) -> list[Rows]:
        return np.array_split(rows, math.ceil(len(rows) / self.recipe.batch_size))

    def validation(self, condition: Condition = CLEAN) -> Iterator[Batch]:
        """With the draws of `evaluate --split val`, so that the history agrees with it."""
        for rows in self.in_batches(self.data.rows("val")):
            ids = [self.data.ids[row] for row in rows]
            images = condition.apply(to_device(self.data.images(rows), self.device), ids, 0)
            yield Batch(images, ids, (0, condition.corruption, condition.severity))
