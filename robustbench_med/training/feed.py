"""Hands a dataset's images to the stages of a training."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.data.dataset import Dataset
from robustbench_med.devices import to_device
from robustbench_med.models.classifier import Batch
from robustbench_med.training.augment import augment
from robustbench_med.training.recipe import Recipe

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Feed:
    data: Dataset
    recipe: Recipe
    seed: int
    device: torch.device
    precision: str

    def augmented(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        return augment(to_device(self.data.images(rows), self.device), self.recipe, rng)

    def in_batches(self, rows: Rows) -> list[Rows]:
        return np.array_split(rows, math.ceil(len(rows) / self.recipe.batch_size))

    def validation(self) -> Iterator[Batch]:
        """With the draws of `evaluate --split val`, so that the history agrees with it."""
        for rows in self.in_batches(self.data.rows("val")):
            images = to_device(self.data.images(rows), self.device)
            yield Batch(images, [self.data.ids[row] for row in rows], (0, "clean", 0))
