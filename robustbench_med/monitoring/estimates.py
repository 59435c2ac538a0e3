"""What can be estimated of new cases without their labels: a threshold, and the accuracy."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robustbench_med.core.arrays import Flags, Floats
from robustbench_med.core.conditions import CLEAN, Condition, Scale
from robustbench_med.formats.run import Cell
from robustbench_med.metrics.sample import DEFAULT_BINS, Sample
from robustbench_med.runs.run import Run
from robustbench_med.stats.intervals import FEWEST_GROUPS


def aligned_threshold(risks: Floats, flag_rate: float) -> float:
    """The threshold that flags the share of N risks that is nearest to `flag_rate` (Roschewitz et al., 2023).

    Example:
        >>> aligned_threshold(np.array([0.1, 0.2, 0.3, 0.4]), flag_rate=0.5)
        0.3
    """
    ascending = np.sort(risks)
    thresholds = np.append(np.unique(ascending), np.nextafter(ascending[-1], np.inf))
    flag_rates = 1 - ascending.searchsorted(thresholds) / len(risks)
    return float(thresholds[np.abs(flag_rates - flag_rate).argmin()])


@dataclass(frozen=True)
class ConfidenceCut:
    """The confidence above which as many of the reference's cases lie as are right (Garg et al., 2022).

    Attributes:
        cut: that confidence.
        share_of_ties: how much of a case counts as right whose confidence is just the cut.

    Example:
        >>> cut = ConfidenceCut.fit(np.array([0.6, 0.7, 0.8, 0.9]), np.array([True, False, True, True]))
        >>> cut.estimated_accuracy(np.array([0.55, 0.58, 0.65, 0.95]))
        0.5
    """

    cut: float
    share_of_ties: float

    @classmethod
    def fit(cls, confidence: Floats, correct: Flags) -> "ConfidenceCut":
        """From the reference's N confidences, and whether each case is right."""
        n_right, n_wrong = int(correct.sum()), int((~correct).sum())
        cut = float(np.sort(confidence)[max(0, n_wrong - 1)])
        return cls(cut, float((n_right - (confidence > cut).sum()) / (confidence == cut).sum()))

    def estimated_accuracy(self, confidence: Floats) -> float:
        """The share of these confidences that lie above the cut."""
        return float((confidence > self.cut).mean() + self.share_of_ties * (confidence == self.cut).mean())


class AccuracyEstimate(NamedTuple):
    """An estimated accuracy, and the largest error of such an estimate on the reference's own cells."""

    estimated_accuracy: float
    accuracy_reference: float
    estimate_error: float
    estimate_error_under: str  # the condition
    beyond_corruptions: bool  # the estimate is clearly outside the range of those cells' estimates


def has_corruptions(reference: Run) -> bool:
    """Whether a run has corrupted cells, on which an estimate of accuracy can be tried."""
    return not all(slot.condition.is_clean for slot in reference.manifest.planned)


class _Outcomes(NamedTuple):
    """The N answered cases of one of the reference's cells."""

    ids: list[str]
    confidence: Floats
    correct: Flags

    def among(self, ids: Container[str] | None) -> tuple[Floats, Flags]:
        is_kept = slice(None) if ids is None else np.array([case in ids for case in self.ids], bool)
        return self.confidence[is_kept], self.correct[is_kept]


@dataclass(frozen=True)
class AccuracyEstimator:
    """Estimates an accuracy, but only where the reference has corrupted cells to try the estimate on."""

    _cells: Mapping[Condition, _Outcomes]

    @classmethod
    def of(cls, shown: Iterable[Cell], scales: Mapping[str, Scale]) -> "AccuracyEstimator":
        """From one model's cells of the reference, as its views show them, and the units of its faults."""
        cells = {}
        for cell in shown:
            sample = cell.task.sample(
                cell.labels, cell.probabilities, cell.classes, cell.groups, DEFAULT_BINS
            )
            if isinstance(sample, Sample):  # findings have no accuracy
                rows = np.arange(len(cell.ids)) if cell.answered is None else np.flatnonzero(cell.answered)
                ids = [cell.ids[row] for row in rows.tolist()]
                condition = cell.slot.condition.scaled(scales)
                cells[condition] = _Outcomes(ids, sample.confidence[rows], sample.correct[rows])
        return cls(cells)

    def estimate(self, confidence: Floats, among: Container[str] | None) -> AccuracyEstimate | None:
        """The estimate for new cases' confidences; None if its error cannot be measured.

        Args:
            among: the ids of the reference's cases to go by; None for all.
        """
        outcomes = {condition: cell.among(among) for condition, cell in self._cells.items()}
        outcomes = {condition: pair for condition, pair in outcomes.items() if len(pair[0]) >= FEWEST_GROUPS}
        if CLEAN not in outcomes or len(outcomes) == 1 or len(confidence) < FEWEST_GROUPS:
            return None
        clean_confidence, clean_correct = outcomes.pop(CLEAN)
        cut = ConfidenceCut.fit(clean_confidence, clean_correct)
        accuracy, estimate = float(clean_correct.mean()), cut.estimated_accuracy(confidence)
        tried = {condition: cut.estimated_accuracy(of_cell) for condition, (of_cell, _) in outcomes.items()}
        errors = {
            condition: abs(tried[condition] - float(correct.mean()))
            for condition, (_, correct) in outcomes.items()
        }
        worst = max(errors, key=errors.__getitem__)
        noise = 2 * np.sqrt(accuracy * (1 - accuracy) / len(confidence))  # two standard errors
        lowest, highest = min(accuracy, *tried.values()) - noise, max(accuracy, *tried.values()) + noise
        return AccuracyEstimate(
            estimated_accuracy=estimate,
            accuracy_reference=accuracy,
            estimate_error=errors[worst],
            estimate_error_under=str(worst),
            beyond_corruptions=not lowest <= estimate <= highest,
        )
