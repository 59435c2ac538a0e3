"""The metrics of images that each have any number of findings.

Each finding is a binary problem of its own: present or absent, on the images where its label is known. So no
metric is defined anew here. `lift` takes a binary metric, and declares it for each finding and as their mean.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import compress

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics import confidence, risks  # noqa: F401 (they declare binary metrics)
from robustbench_med.metrics.classification import groups_by_class, mean_of_defined, recall
from robustbench_med.metrics.registry import Metric, Statistic, metric, metric_named
from robustbench_med.metrics.sample import RiskSample, count_groups_by_column
from robustbench_med.stats.intervals import RARE_LARGE_ERRORS, SHARE, Details, IntervalRule

UNKNOWN = -1  # as a label
AT_THRESHOLDS = "findings-at-thresholds"  # the task in which each finding has a threshold
_JUST_ABOVE_HALF = float(np.nextafter(0.5, 1))  # a finding is predicted above 0.5, and not at it
# A share's bounds, for one whose cases each model picks for itself. It cannot be paired patient by patient.
_SHARE_OF_DECISIONS = IntervalRule(SHARE.bounds)


@dataclass(frozen=True)
class FindingsSample:
    """One model's predictions for N images that each have any of C findings.

    Attributes:
        probabilities: N×C, of each finding's being present. A row need not sum to 1.
        labels: N×C of 1 for present, 0 for absent, or `UNKNOWN`.
        classes: the names of the C findings.
        groups: N, each image's patient, numbered from 0.
        bins: the number of bins of the calibration errors.
        thresholds: the least probability at which a finding is flagged, by its name. Default: above 0.5.
        case_thresholds: N×C in place of those, where folds with thresholds of their own are pooled.
    """

    probabilities: Floats
    labels: Indices
    classes: tuple[str, ...]
    groups: Indices
    bins: int
    thresholds: Mapping[str, float] = field(default_factory=dict)
    case_thresholds: Floats | None = None

    @cached_property
    def cuts(self) -> Floats:
        """N×C: each image's threshold for each finding."""
        if self.case_thresholds is not None:
            return self.case_thresholds
        of_findings = [self.thresholds.get(name, _JUST_ABOVE_HALF) for name in self.classes]
        return np.broadcast_to(of_findings, self.probabilities.shape)

    @cached_property
    def flagged(self) -> Flags:
        """N×C: whether each finding's probability is at or above its threshold."""
        return np.asarray(self.probabilities >= self.cuts)

    @cached_property
    def known(self) -> Flags:
        """N×C: whether each label is known."""
        return np.asarray(self.labels != UNKNOWN)

    @cached_property
    def groups_by_class(self) -> Indices:
        """C: the groups that have each finding or, if they are fewer, those that do not."""
        with_finding = count_groups_by_column(self.groups, self.labels == 1)
        without_finding = count_groups_by_column(self.groups, self.labels == 0)
        return np.asarray(np.minimum(with_finding, without_finding))

    @cached_property
    def binary_samples(self) -> list[RiskSample]:
        """For each finding, the images where its label is known, as a sample of two classes."""
        samples = []
        findings = zip(self.probabilities.T, self.labels.T, self.known.T, self.cuts.T, strict=True)
        for risk, labels, known, thresholds in findings:
            samples.append(
                RiskSample(
                    probabilities=np.column_stack([1 - risk[known], risk[known]]),
                    labels=labels[known],
                    classes=("absent", "present"),
                    groups=self.groups[known],
                    bins=self.bins,
                    case_thresholds=thresholds[known],
                )
            )
        return samples


@cache  # so that metrics which share a statistic still share it, and it is computed once
def _for_each_finding(statistic: Statistic) -> Statistic:
    """Make a binary statistic of shape N×… one of shape N×C×…, which is 0 where the label is unknown."""

    def lifted(sample: FindingsSample) -> Floats:
        by_finding = [np.asarray(statistic(binary)) for binary in sample.binary_samples]
        values = np.zeros(sample.labels.shape + by_finding[0].shape[1:])
        for finding, of_known_images in enumerate(by_finding):
            values[sample.known[:, finding], finding] = of_known_images
        return values

    return lifted


def _split_by_finding(sums: Sequence[Floats]) -> Iterator[list[Floats]]:
    """From sums of shape R×C×…, each finding's own, of shape R×…, as the binary metric takes them."""
    for finding in range(sums[0].shape[1]):
        yield [of_all[:, finding] for of_all in sums]


def lift(
    binary: Metric,
    explanation: str,
    *,
    tolerance: float | None = None,
    per_finding: bool = False,
    tolerance_per_finding: float | None = None,
) -> None:
    """Declare a binary metric for multi-label data, as its mean over the findings where it is defined.

    Args:
        binary: a metric of a `RiskSample`. It must be a function of sums alone.
        explanation: what it measures of one finding, for the readers of a report.
        tolerance: the worsening of the mean that the gate allows by default.
        per_finding: also declare `<name>_<finding>`, with each finding's own value.
        tolerance_per_finding: the worsening of those that the gate allows by default.
    """
    rule = binary.interval

    def by_finding(*sums: Floats) -> Floats:
        return np.column_stack([binary.function(*of_finding) for of_finding in _split_by_finding(sums)])

    def mean(*sums: Floats) -> Floats:
        return mean_of_defined(by_finding(*sums))

    def details_by_finding(*sums: Floats) -> list[Details]:
        assert rule.details is not None
        return [rule.details(*of_finding) for of_finding in _split_by_finding(sums)]

    def details_of_mean(*sums: Floats) -> Details:
        details = details_by_finding(*sums)
        is_defined = ~np.isnan(by_finding(*sums)[0])
        return Details.mean(list(compress(details, is_defined)) or details)

    declare = partial(
        metric,
        binary.title,
        binary.words,
        higher_is_better=binary.higher_is_better,
        tasks=["multi-label", AT_THRESHOLDS],
        name=binary.name,
        range=binary.range,
        ideal=binary.ideal,
        sums=[_for_each_finding(statistic) for statistic in binary.sums],
        rests_on=groups_by_class if binary.rests_on else None,
    )
    declare(
        explanation=f"{explanation} This is the mean over the findings.",
        tolerance=tolerance,
        interval=replace(rule, details=details_of_mean if rule.details else None),
        mean_of=by_finding,
    )(mean)
    if per_finding:
        declare(
            explanation=explanation,
            tolerance=tolerance_per_finding,
            interval=replace(rule, details=details_by_finding if rule.details else None),
            per_class=True,
        )(by_finding)


def lift_share(
    binary: Metric,
    explanation: str,
    counted: Callable[[FindingsSample], Flags],
    *,
    interval: IntervalRule = SHARE,
    tolerance: float | None = None,
    tolerance_per_finding: float | None = None,
) -> None:
    """Declare a share of right decisions for findings at their thresholds: for each, and as their mean.

    Args:
        binary: the metric at an operating point, whose names it takes.
        explanation: what it measures of one finding, for the readers of a report.
        counted: gives N×C flags for the labels that it is a share of, such as the positive ones.
        interval: the rule of each finding's own value.
        tolerance: the worsening of the mean that the gate allows by default.
        tolerance_per_finding: and that of each finding's own value.
    """

    def cases(sample: FindingsSample) -> Flags:
        return counted(sample) & sample.known

    def right_cases(sample: FindingsSample) -> Flags:
        return np.asarray(cases(sample) & (sample.flagged == (sample.labels == 1)))

    def by_finding(n_right: Floats, n_cases: Floats) -> Floats:
        return n_right / n_cases

    def mean(n_right: Floats, n_cases: Floats) -> Floats:
        return mean_of_defined(by_finding(n_right, n_cases))

    declare = partial(
        metric,
        binary.title,
        binary.words,
        higher_is_better=True,
        tasks=[AT_THRESHOLDS],
        name=binary.name,
        sums=[right_cases, cases],
        rests_on=lambda sample: count_groups_by_column(sample.groups, cases(sample)),
    )
    of_mean = f"{explanation} This is the mean over the findings."
    declare(explanation=of_mean, tolerance=tolerance, mean_of=by_finding)(mean)
    declare(explanation=explanation, tolerance=tolerance_per_finding, interval=interval, per_class=True)(
        by_finding
    )


def _binary(name: str) -> Metric:
    return metric_named("operating-point", name)


def _mean_of_both_recalls(true_positives: Floats, n_labelled: Floats) -> Floats:
    """Balanced accuracy as MedMNIST-C has it: undefined unless a finding is both present and absent."""
    return np.asarray(recall(true_positives, n_labelled).mean(axis=1))


lift_share(
    _binary("sensitivity"),
    "The share of the images with a finding in which it is flagged.",
    lambda sample: sample.labels == 1,
    tolerance=0.02,
    tolerance_per_finding=0.05,
)
lift_share(
    _binary("specificity"),
    "The share of the images without a finding in which it is not flagged.",
    lambda sample: sample.labels == 0,
    tolerance=0.02,
    tolerance_per_finding=0.05,
)
lift_share(
    _binary("ppv"),
    "The share of the images flagged for a finding that have it.",
    lambda sample: sample.flagged,
    interval=_SHARE_OF_DECISIONS,
)
lift_share(
    _binary("npv"),
    "The share of the images not flagged for a finding that do not have it.",
    lambda sample: ~sample.flagged,
    interval=_SHARE_OF_DECISIONS,
)
lift(
    _binary("auroc"),
    "How well the images with a finding are ranked above those without: 1 is perfect, and 0.5 is guessing.",
    tolerance=0.01,
    per_finding=True,
    tolerance_per_finding=0.03,
)
lift(
    _binary("average_precision"),
    "A finding's mean precision over all thresholds. Guessing gets the share of images that have it.",
    per_finding=True,
)
lift(
    _binary("ece"),
    "How far a finding's probability is from how often it is present, on average. 0 is honest.",
    tolerance=0.01,
    per_finding=True,
)
lift(
    _binary("balanced_accuracy").model_copy(
        update={"function": _mean_of_both_recalls, "interval": RARE_LARGE_ERRORS}
    ),
    "The mean of a finding's sensitivity and specificity, at its threshold or else above 0.5.",
)
lift(
    _binary("nll"),
    "How surprised the model is by a finding's presence or absence. Confident mistakes cost the most.",
    tolerance=0.02,
)
