"""The metrics of images that each have any number of findings: per finding, and as means over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import mean_of_defined
from robustbench_med.metrics.confidence import OF_GAPS, equal_width_bins
from robustbench_med.metrics.registry import metric
from robustbench_med.metrics.risks import precision_by_image
from robustbench_med.metrics.sample import RiskSample
from robustbench_med.stats.intervals import RARE_LARGE_ERRORS

UNKNOWN = -1  # as a label
_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class FindingsSample:
    """N rows of the probabilities of C findings, and their labels: 1, 0 or `UNKNOWN`."""

    probabilities: Floats
    labels: Indices
    classes: tuple[str, ...]
    groups: Indices
    bins: int

    @cached_property
    def known(self) -> Flags:
        return np.asarray(self.labels != UNKNOWN)

    @cached_property
    def groups_by_class(self) -> Indices:
        """For each finding, the groups that have it or, if they are fewer, those that do not."""
        return np.array(
            [min(len(np.unique(self.groups[column == side])) for side in (0, 1)) for column in self.labels.T]
        )

    def by_finding(self, statistic: Callable[[RiskSample], Any]) -> Floats:
        """N×C: a statistic of each finding against its absence; 0 where the label is unknown."""
        values = np.zeros(self.labels.shape)
        for index, known in enumerate(self.known.T):
            risks, labels = self.probabilities[known, index], self.labels[known, index]
            if len(risks):
                own = RiskSample(
                    np.column_stack([1 - risks, risks]), labels, ("0", "1"), self.groups[known], self.bins
                )
                values[known, index] = statistic(own)
        return values

    @cached_property
    def placements(self) -> Floats:
        return self.by_finding(lambda own: own.placements[:, 1])


def _present(sample: FindingsSample) -> Flags:
    return np.asarray(sample.labels == 1)


def _absent(sample: FindingsSample) -> Flags:
    return np.asarray(sample.labels == 0)


def _known(sample: FindingsSample) -> Flags:
    return sample.known


def _groups(sample: FindingsSample) -> Indices:
    return sample.groups_by_class


def _gap_by_bin(sample: FindingsSample) -> Floats:
    """N×C×bins."""
    gaps = (sample.labels - sample.probabilities) * sample.known
    return np.asarray(
        gaps[..., None]
        * (equal_width_bins(sample.probabilities, sample.bins)[..., None] == np.arange(sample.bins))
    )


def _errors_of_each(gaps: Floats, count: Floats) -> list[Floats]:
    """The further rows of `OF_GAPS`, with a column for each finding."""
    own = [OF_GAPS.further_rows(gaps[:, index], count[:, index].clip(1)) for index in range(count.shape[1])]
    return list(np.moveaxis(np.array(own), 0, -1))


def _errors_of_mean(gaps: Floats, count: Floats) -> list[Floats]:
    return [row[:, count[0] > 0].mean(axis=1) for row in _errors_of_each(gaps, count)]


_metric = partial(metric, tasks=["multi-label"], interval=RARE_LARGE_ERRORS, rests_on=_groups)
_auroc = partial(
    _metric,
    "AUROC",
    "area under the ROC curve",
    name="auroc",
    higher_is_better=True,
    sums=[lambda s: s.placements * _present(s), lambda s: s.placements * _absent(s), _present, _absent],
)
_average_precision = partial(
    _metric,
    "AP",
    "average precision",
    name="average_precision",
    higher_is_better=True,
    sums=[lambda sample: sample.by_finding(precision_by_image), _known],
)
_ece = partial(
    _metric,
    "ECE",
    "expected calibration error",
    name="ece",
    higher_is_better=False,
    sums=[_gap_by_bin, _known],
    rests_on=None,
)


@_auroc(per_class=True, tolerance=0.03)
def auroc_of_finding(of_present: Floats, of_absent: Floats, present: Floats, absent: Floats) -> Floats:
    """For each finding, the area under its ROC curve. The resamples are linearised, as in DeLong's method."""
    others = of_absent / absent
    return np.asarray(of_present / present + (others - others[0])).clip(0, 1)


@_auroc(mean_of=auroc_of_finding, tolerance=0.01)
def mean_auroc(*sums: Floats) -> Floats:
    """The mean AUROC of the findings that are both present and absent in the labels."""
    return mean_of_defined(auroc_of_finding(*sums))


@_average_precision(per_class=True)
def average_precision_of_finding(total: Floats, count: Floats) -> Floats:
    """For each finding, scikit-learn's average precision. Undefined if no image has it."""
    return (total / count).clip(0, 1)


@_average_precision(mean_of=average_precision_of_finding)
def mean_average_precision(total: Floats, count: Floats) -> Floats:
    """The mean average precision of the findings that any image has."""
    return mean_of_defined(average_precision_of_finding(total, count))


@_ece(per_class=True, interval=replace(OF_GAPS, further_rows=_errors_of_each))
def ece_of_finding(gaps: Floats, count: Floats) -> Floats:
    """For each finding, the ECE of its probability."""
    return np.asarray(np.abs(gaps).sum(axis=2) / count)


@_ece(interval=replace(OF_GAPS, further_rows=_errors_of_mean), tolerance=0.01)
def mean_ece(gaps: Floats, count: Floats) -> Floats:
    """The mean of the findings' ECEs."""
    return mean_of_defined(ece_of_finding(gaps, count))


def _balanced_accuracy_of_finding(found: Floats, cleared: Floats, present: Floats, absent: Floats) -> Floats:
    return (found / present + cleared / absent) / 2


@_metric(
    "BalAcc",
    "balanced accuracy",
    name="balanced_accuracy",
    higher_is_better=True,
    sums=[
        lambda s: _present(s) & (s.probabilities > 0.5),
        lambda s: _absent(s) & (s.probabilities <= 0.5),
        _present,
        _absent,
    ],
    mean_of=_balanced_accuracy_of_finding,
    explanation="The mean of sensitivity and specificity for probabilities above 0.5, averaged over the "
    "findings.",
)
def mean_balanced_accuracy(found: Floats, cleared: Floats, present: Floats, absent: Floats) -> Floats:
    """The findings' mean balanced accuracy, as MedMNIST-C's BE has it at a threshold of 0.5."""
    return mean_of_defined(_balanced_accuracy_of_finding(found, cleared, present, absent))


def _log_loss(sample: FindingsSample) -> Floats:
    of_label = np.where(_present(sample), sample.probabilities, 1 - sample.probabilities)
    return np.asarray(np.abs(np.log(of_label.clip(_EPSILON, 1))) * sample.known)


@_metric(
    "NLL",
    "negative log-likelihood",
    name="nll",
    higher_is_better=False,
    range=(0, None),
    sums=[_log_loss, _known],
    rests_on=None,
    tolerance=0.02,
)
def mean_nll(total: Floats, count: Floats) -> Floats:
    """The mean of the findings' binary log losses."""
    return mean_of_defined(total / count)
