"""What the plots of one cell draw: reliability, risk against coverage, and confusion."""

from collections.abc import Sequence

import numpy as np

from robustbench_med.core.storage import Record
from robustbench_med.metrics.confidence import equal_width_bins, selective_risks
from robustbench_med.metrics.sample import Sample

COVERAGES = np.arange(1, 51) / 50
MOST_CLASSES_DRAWN = 40


class Curves(Record):
    """The points of a cell's plots, or their means over a method's seeds."""

    counts: list[float]  # of images, in each confidence bin
    confidence: list[float | None]  # the bin's mean; None if it is empty
    accuracy: list[float | None]
    risks: list[float]  # the error at each of `COVERAGES`
    confusion: list[list[float]] | None  # a row per label, a column per prediction; None for many classes

    @classmethod
    def of(cls, sample: Sample) -> "Curves":
        count, width = sample.probabilities.shape
        bins = equal_width_bins(sample.confidence, sample.bins)
        sums = [
            np.bincount(bins, weights, sample.bins) for weights in (None, sample.confidence, sample.correct)
        ]
        confusion: list[list[float]] | None = None
        if width <= MOST_CLASSES_DRAWN:
            pairs = np.bincount(sample.labels * width + sample.predicted, minlength=width**2)
            confusion = pairs.reshape(width, width).astype(float).tolist()
        risks = selective_risks(sample)[np.ceil(COVERAGES * count - 1e-9).astype(int) - 1]
        return cls._from_sums(np.array(sums).tolist(), risks.tolist(), confusion)

    @classmethod
    def mean(cls, parts: Sequence["Curves"]) -> "Curves":
        """Pool the images of each bin, and average the rest."""
        sums = np.mean([part._sums() for part in parts], axis=0)
        matrices = [part.confusion for part in parts if part.confusion is not None]
        confusion = np.mean(matrices, axis=0).tolist() if matrices else None
        return cls._from_sums(sums.tolist(), np.mean([p.risks for p in parts], axis=0).tolist(), confusion)

    def _sums(self) -> list[list[float]]:
        totals = [
            [count * (mean or 0) for count, mean in zip(self.counts, means, strict=True)]
            for means in (self.confidence, self.accuracy)
        ]
        return [self.counts, *totals]

    @classmethod
    def _from_sums(
        cls, sums: list[list[float]], risks: list[float], confusion: list[list[float]] | None
    ) -> "Curves":
        counts, *totals = sums
        confidence, accuracy = (
            [total / count if count else None for total, count in zip(row, counts, strict=True)]
            for row in totals
        )
        return cls(counts=counts, confidence=confidence, accuracy=accuracy, risks=risks, confusion=confusion)
