"""What a threshold on one class's risk decides, and what that is worth (Van Calster et al., 2024)."""

from functools import partial

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.classification import images
from robustbench_med.metrics.registry import metric
from robustbench_med.metrics.sample import RiskSample
from robustbench_med.stats.intervals import SHARE, Interval, IntervalRule, Resampled, bounds_of_difference

operating_metric = partial(metric, tasks=["operating-point"])


def _outcomes(sample: RiskSample) -> Flags:
    """N×4: whether each image is a true positive, a false positive, a false negative or a true negative."""
    return np.asarray((2 * (1 - sample.predicted) + 1 - sample.labels)[:, None] == np.arange(4))


def _prevalence(sample: RiskSample) -> Floats:
    """For each image, the prevalence to restate for; NaN without one."""
    return np.full(len(sample.labels), sample.prevalence or np.nan)


def _odds(sample: RiskSample) -> Floats:
    """For each image, the odds of the threshold: what a false positive costs, in true positives."""
    return np.full(
        len(sample.labels), sample.threshold / (1 - sample.threshold) if sample.threshold < 1 else np.nan
    )


def both_classes(sample: RiskSample) -> Indices:
    return sample.groups_by_class


def _flagged(sample: RiskSample, *, flagged: bool) -> Indices:
    """The groups that a predictive value rests on: those with that decision or, if restated, both classes."""
    if sample.prevalence:
        return sample.groups_by_class
    return np.array([len(np.unique(sample.groups[sample.predicted == flagged]))])


def _parts(outcomes: Floats, prevalence: Floats, count: Floats, *, positive: bool) -> list[Floats]:
    """The shares of right and of wrong decisions of one kind, and the weights that make them shares of all.

    For another prevalence, they are shares of their true class, weighted by that class's prevalence.
    """
    right, wrong = (0, 1) if positive else (3, 2)
    if np.isnan(prevalence[0]):
        return [outcomes[:, right] / count, outcomes[:, wrong] / count, *np.ones((2, len(count)))]
    own = prevalence / count if positive else 1 - prevalence / count
    shares = (outcomes[:, each] / (outcomes[:, each] + outcomes[:, each ^ 2]) for each in (right, wrong))
    return [*shares, own, 1 - own]


def _shares_with_bounds(resampled: Resampled, positive: bool) -> list[tuple[float, Interval]] | None:
    """The two shares of `_parts`, each with its exact bounds, times its weight."""
    found = []
    for place in (0, 1):
        restated = resampled.rows[3, 0] != 1 and len(resampled.class_groups) == 2
        groups = resampled.class_groups[place ^ positive] if restated else resampled.groups
        share, weight = (
            Resampled(resampled.rows[1 + place][None], groups, SHARE),
            float(resampled.rows[3 + place, 0]),
        )
        if (bounds := share.interval()) is None:
            return None
        found.append((weight * float(share.values[0]), (weight * bounds[0], weight * bounds[1])))
    return found


def _bounds_of_predictive_value(resampled: Resampled, *, positive: bool) -> Interval | None:
    """Those of a share or, if restated, those of the ratio of its two parts, which may be 0."""
    if resampled.rows[3, 0] == 1:
        return SHARE.bounds(resampled)
    if (parts := _shares_with_bounds(resampled, positive)) is None:
        return None
    (right, (right_low, right_high)), (wrong, (wrong_low, wrong_high)) = parts
    low, high = right_low / (right_low + wrong_high), right_high / (right_high + wrong_low)
    if right and wrong:
        logs = [(np.log(value), (np.log(bounds[0]), np.log(bounds[1]))) for value, bounds in parts]
        low, high = (1 / (1 + np.exp(-each)) for each in bounds_of_difference(*logs))
    return float(min(low, resampled.values[0])), float(max(high, resampled.values[0]))


def _predictive_rule(*, positive: bool) -> IntervalRule:
    return IntervalRule(
        partial(_bounds_of_predictive_value, positive=positive), partial(_parts, positive=positive)
    )


def _share_that_is_right(parts: list[Floats]) -> Floats:
    right, wrong, right_weight, wrong_weight = parts
    return right * right_weight / (right * right_weight + wrong * wrong_weight)


@operating_metric(
    "Sens",
    "sensitivity",
    higher_is_better=True,
    sums=[lambda sample: sample.happened & sample.correct, lambda sample: sample.happened],
    interval=SHARE,
    rests_on=lambda sample: sample.groups_by_class[1:],
    tolerance=0.02,
)
def sensitivity(true_positives: Floats, positives: Floats) -> Floats:
    """The share of the positive images whose risk is at or above the threshold."""
    return true_positives / positives


@operating_metric(
    "Spec",
    "specificity",
    higher_is_better=True,
    sums=[lambda sample: ~sample.happened & sample.correct, lambda sample: ~sample.happened],
    interval=SHARE,
    rests_on=lambda sample: sample.groups_by_class[:1],
    tolerance=0.02,
)
def specificity(true_negatives: Floats, negatives: Floats) -> Floats:
    """The share of the negative images whose risk is below the threshold."""
    return true_negatives / negatives


@operating_metric(
    "PPV",
    "positive predictive value",
    higher_is_better=True,
    sums=[_outcomes, _prevalence, images],
    interval=_predictive_rule(positive=True),
    rests_on=partial(_flagged, flagged=True),
)
def ppv(outcomes: Floats, prevalence: Floats, count: Floats) -> Floats:
    """The share of the flagged images that are positive."""
    return _share_that_is_right(_parts(outcomes, prevalence, count, positive=True))


@operating_metric(
    "NPV",
    "negative predictive value",
    higher_is_better=True,
    sums=[_outcomes, _prevalence, images],
    interval=_predictive_rule(positive=False),
    rests_on=partial(_flagged, flagged=False),
)
def npv(outcomes: Floats, prevalence: Floats, count: Floats) -> Floats:
    """The share of the images that are not flagged that are negative."""
    return _share_that_is_right(_parts(outcomes, prevalence, count, positive=False))


def _parts_of_benefit(outcomes: Floats, prevalence: Floats, count: Floats, odds: Floats) -> list[Floats]:
    right, wrong, right_weight, wrong_weight = _parts(outcomes, prevalence, count, positive=True)
    return [right, wrong, right_weight, wrong_weight * odds / count]


def _bounds_of_benefit(resampled: Resampled) -> Interval | None:
    if (parts := _shares_with_bounds(resampled, True)) is None:
        return None
    shift = float(resampled.values[0]) - (parts[0][0] - parts[1][0])  # not 0 in a mean over thresholds
    low, high = bounds_of_difference(*parts)
    return low + shift, high + shift


@operating_metric(
    "Benefit",
    "net benefit",
    higher_is_better=True,
    range=(None, 1),
    sums=[_outcomes, _prevalence, images, _odds],
    interval=IntervalRule(_bounds_of_benefit, _parts_of_benefit),
    rests_on=both_classes,
    explanation="True positives per image, less the false ones at the price that the threshold implies.",
)
def net_benefit(outcomes: Floats, prevalence: Floats, count: Floats, odds: Floats) -> Floats:
    """TP/n − FP/n · t/(1 − t), at the threshold t. Undefined at a threshold of 1."""
    right, wrong, right_weight, wrong_weight = _parts_of_benefit(outcomes, prevalence, count, odds)
    return right * right_weight - wrong * wrong_weight
