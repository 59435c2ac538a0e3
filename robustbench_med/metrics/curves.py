"""What the plots of one cell draw: reliability, risk against coverage, and confusion."""

from collections.abc import Sequence

import numpy as np

from robustbench_med.core.arrays import Floats
from robustbench_med.core.storage import Record
from robustbench_med.metrics.confidence import equal_width_bins, selective_risks
from robustbench_med.metrics.sample import RiskSample, Sample

COVERAGES = np.arange(1, 51) / 50
RATES = np.arange(101) / 100
THRESHOLDS = np.arange(1, 100) / 100
MOST_CLASSES_DRAWN = 40


class RiskCurves(Record):
    """The points of the plots of one class's risk, on fixed grids, so that seeds can be averaged."""

    roc: list[float]  # the sensitivity at each false-positive rate of `RATES`
    precision: list[float]  # at each sensitivity of `RATES`
    benefit: list[float]  # at each of `THRESHOLDS`
    benefit_of_all: list[float]  # of flagging every image
    negatives: list[float]  # their shares in 20 equal bins of the risk
    positives: list[float]

    @classmethod
    def of(cls, sample: RiskSample) -> "RiskCurves | None":
        """None unless the sample has both classes. Precision and benefit are at any restated prevalence."""
        sides = [np.sort(sample.stated[sample.labels == label]) for label in (0, 1)]
        if not all(map(len, sides)):
            return None
        prevalence = sample.prevalence or float(sample.happened.mean())

        def rates(thresholds: Floats) -> list[Floats]:
            return [1 - side.searchsorted(thresholds) / len(side) for side in sides]

        false, true = rates(np.append(np.unique(sample.stated), np.inf)[::-1])
        first = true.searchsorted(RATES.clip(1e-9) - 1e-12)  # the highest threshold of each sensitivity
        found, wrong = prevalence * true[first], (1 - prevalence) * false[first]
        at_false, at_true = rates(THRESHOLDS)
        price = (1 - prevalence) * THRESHOLDS / (1 - THRESHOLDS)
        negatives, positives = (np.histogram(side, 20, (0, 1))[0] / len(side) for side in sides)
        return cls(
            roc=np.interp(RATES, false, true).tolist(),
            precision=(found / (found + wrong)).tolist(),
            benefit=(prevalence * at_true - price * at_false).tolist(),
            benefit_of_all=(prevalence - price).tolist(),
            negatives=negatives.tolist(),
            positives=positives.tolist(),
        )

    @classmethod
    def mean(cls, parts: Sequence["RiskCurves"]) -> "RiskCurves":
        return cls(
            **{
                key: np.mean([getattr(each, key) for each in parts], axis=0).tolist()
                for key in cls.model_fields
            }
        )


class Curves(Record):
    """The points of a cell's plots, or their means over a method's seeds."""

    counts: list[float]  # of images, in each confidence bin
    confidence: list[float | None]  # the bin's mean; None if it is empty
    accuracy: list[float | None]
    risks: list[float]  # the error at each of `COVERAGES`; empty where an image has no one answer
    confusion: list[list[float]] | None  # a row per label, a column per prediction; None for many classes
    of_risk: RiskCurves | None = None  # at an operating point
    spread: list[float] | None = None  # of a segmentation: the quantiles of the images' Dice, at `RATES`

    @classmethod
    def of(cls, sample: Sample) -> "Curves":
        count, width = sample.probabilities.shape
        bins = equal_width_bins(sample.stated, sample.bins)
        sums = [np.bincount(bins, weights, sample.bins) for weights in (None, sample.stated, sample.happened)]
        confusion: list[list[float]] | None = None
        if width <= MOST_CLASSES_DRAWN:
            pairs = np.bincount(sample.labels * width + sample.predicted, minlength=width**2)
            confusion = pairs.reshape(width, width).astype(float).tolist()
        risks = selective_risks(sample)[np.ceil(COVERAGES * count - 1e-9).astype(int) - 1]
        return cls.from_sums(np.array(sums).tolist(), risks.tolist(), confusion)

    @classmethod
    def mean(cls, parts: Sequence["Curves"]) -> "Curves":
        """Pool the images of each bin, and average the rest."""
        sums = np.mean([part._sums() for part in parts], axis=0)
        matrices = [part.confusion for part in parts if part.confusion is not None]
        confusion = np.mean(matrices, axis=0).tolist() if matrices else None
        mean = cls.from_sums(sums.tolist(), np.mean([p.risks for p in parts], axis=0).tolist(), confusion)
        of_risk = [part.of_risk for part in parts if part.of_risk]
        spreads = [part.spread for part in parts if part.spread]
        return mean.model_copy(
            update={
                "of_risk": RiskCurves.mean(of_risk) if of_risk else None,
                "spread": np.mean(spreads, axis=0).tolist() if spreads else None,
            }
        )

    def _sums(self) -> list[list[float]]:
        totals = [
            [count * (mean or 0) for count, mean in zip(self.counts, means, strict=True)]
            for means in (self.confidence, self.accuracy)
        ]
        return [self.counts, *totals]

    @classmethod
    def from_sums(
        cls, sums: list[list[float]], risks: list[float], confusion: list[list[float]] | None
    ) -> "Curves":
        """From each bin's count, and its sums of the stated probabilities and of the outcomes."""
        counts, *totals = sums
        confidence, accuracy = (
            [total / count if count else None for total, count in zip(row, counts, strict=True)]
            for row in totals
        )
        return cls(counts=counts, confidence=confidence, accuracy=accuracy, risks=risks, confusion=confusion)
