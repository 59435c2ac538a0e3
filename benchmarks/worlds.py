"""Simulated test sets whose truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import softmax

from robustbench_med.formats.run import Cell, Slot

APTOS2019 = (0.49, 0.10, 0.27, 0.06, 0.08)  # the classes' shares, roughly
HAM10000 = (0.033, 0.051, 0.11, 0.012, 0.111, 0.669, 0.014)
CLASSES = tuple("01234")  # of APTOS2019
SEPARATION = 2.0  # gives an accuracy near 0.8


@dataclass
class World:
    """Images show their label through unit normal noise, so each model's true posterior is known.

    Attributes:
        count: the number of images.
        grouped: whether several images may be of one lesion.
        shares: how common each class is.
    """

    rng: np.random.Generator
    count: int
    grouped: bool = False
    shares: Sequence[float] = APTOS2019

    def __post_init__(self) -> None:
        """Groups have 1 to 4 images, with one label and 80% of their noise in common."""
        sizes = self.rng.integers(1, 5, self.count) if self.grouped else np.ones(self.count, int)
        self.groups = np.repeat(np.arange(self.count), sizes)[: self.count]
        self.labels = self.rng.choice(len(self.shares), self.count, p=self.shares)[self.groups]
        self.noise = self._mixed(self._normal()[self.groups], 0.8)

    def _normal(self) -> NDArray[np.float64]:
        return self.rng.normal(size=(self.count, len(self.shares)))

    def _mixed(self, noise: NDArray[np.float64], shared: float) -> NDArray[np.float64]:
        """Unit normal noise that has `shared` of its variance from `noise`, and the rest fresh."""
        return np.sqrt(shared) * noise + np.sqrt(1 - shared) * self._normal()

    def logits(self, shared: float = 1.0, separation: float = SEPARATION) -> NDArray[np.float64]:
        """Of a calibrated model that sees `shared` of the noise as every other model does."""
        signal = separation * np.eye(len(self.shares))[self.labels]
        return separation * (signal + self._mixed(self.noise, shared)) + np.log(self.shares)

    def cell(self, logits: NDArray[np.float64], corruption: str = "clean", seed: int = 0) -> Cell:
        """N×C logits as a run would hold them."""
        slot = Slot(model="model", seed=seed, corruption=corruption, severity=int(corruption != "clean"))
        ids, classes = (list(map(str, range(count))) for count in logits.shape)
        return Cell(slot, tuple(classes), ids, self.groups.tolist(), self.labels, softmax(logits, axis=1))


def population(shares: Sequence[float], count: int = 400_000) -> World:
    """So many images that a metric on them is the truth."""
    return World(np.random.default_rng(0), count, shares=shares)


def sharpening(logits: NDArray[np.float64], ece: float) -> float:
    """The factor on a calibrated model's logits that gives it this true ECE."""
    calibrated = softmax(logits, axis=1).max(1).mean()

    def excess(factor: float) -> float:
        return softmax(factor * logits, axis=1).max(1).mean() - calibrated - ece

    return brentq(excess, 0.9, 9, xtol=1e-4)
