"""How well one class's risks rank the images, and whether they can be taken at their word.

Three of these are no functions of sums. Each image stands for the value plus its influence on it, so that the
mean is the value, and the resamples are those of its linearisation.
"""

import numpy as np
from scipy.special import expit, logit

from robustbench_med.core.arrays import Flags, Floats
from robustbench_med.metrics.classification import images
from robustbench_med.metrics.decisions import both_classes, operating_metric
from robustbench_med.metrics.sample import RiskSample, floors_of_zeros
from robustbench_med.stats.intervals import RARE_LARGE_ERRORS, SYMMETRIC

_EPSILON = float(np.finfo(np.float64).eps)
_MOST_STEPS = 100


def _positives(sample: RiskSample) -> Flags:
    return sample.happened


def _risks(sample: RiskSample) -> Floats:
    return sample.stated


def precision_by_image(sample: RiskSample) -> Floats:
    positive, count = sample.happened, len(sample.labels)
    if not positive.any():
        return np.full(count, np.nan)
    _, level, sizes = np.unique(-sample.stated, return_inverse=True, return_counts=True)
    hits, flagged = np.bincount(level, positive), sizes.cumsum()
    precision = hits.cumsum() / flagged
    value = hits @ precision / hits.sum()
    # An image also moves the precision of every positive that is not ranked above it.
    raised, lowered = (each[::-1].cumsum()[::-1] for each in (hits / flagged, hits * precision / flagged))
    influence = positive * (precision[level] - value + raised[level]) - lowered[level]
    return np.asarray(value + count * influence / hits.sum())


@operating_metric(
    "AP",
    "average precision",
    higher_is_better=True,
    sums=[precision_by_image, images],
    interval=RARE_LARGE_ERRORS,
    rests_on=both_classes,
    explanation="The mean precision over all thresholds. Guessing gets the share of positives.",
)
def average_precision(total: Floats, count: Floats) -> Floats:
    """The sum of precision × the step in recall, with no interpolation, as in scikit-learn."""
    return (total / count).clip(0, 1)


@operating_metric(
    "O:E",
    "ratio of observed to expected",
    higher_is_better=False,
    ideal=1,
    range=(0, None),
    sums=[_positives, _risks],
    rests_on=both_classes,
    explanation="The positives over the sum of the risks. Above 1, the risks are too low.",
)
def observed_expected(observed: Floats, expected: Floats) -> Floats:
    """Σy / Σp."""
    return observed / expected


def _log_odds(sample: RiskSample) -> Floats:
    """A risk of exactly 0 or 1 is taken for one that was rounded; see `floors_of_zeros`."""
    floors = floors_of_zeros(np.column_stack([sample.stated, 1 - sample.stated])) or (0, 0)
    above_zero, below_one = (max(floor, _EPSILON) for floor in floors)
    return np.asarray(logit(sample.stated.clip(above_zero, 1 - below_one)))


def _last_coefficient_by_image(columns: Floats, offset: Floats, outcome: Flags) -> Floats:
    """Of a logistic fit with no penalty, by Newton's method. Influences allow for leverage, as HC3 does."""

    def loss(coefficients: Floats) -> float:
        return float(np.logaddexp(0, (1 - 2 * outcome) * (columns @ coefficients + offset)).sum())

    coefficients = np.zeros(columns.shape[1])
    for _ in range(_MOST_STEPS):
        fitted = expit(columns @ coefficients + offset)
        weights = fitted * (1 - fitted)
        inverse = np.linalg.pinv(columns.T @ (columns * weights[:, None]))
        step = (inverse @ columns.T @ (outcome - fitted)).clip(-5, 5)
        if np.abs(step).max() < 1e-9:
            leverage = weights * ((columns @ inverse) * columns).sum(axis=1)
            influence = columns @ inverse[-1] * (outcome - fitted) / (1 - leverage).clip(0.25)
            return np.asarray(coefficients[-1] + len(outcome) * (influence - influence.mean()))
        before = loss(coefficients)
        while loss(coefficients + step) > before * (1 + 1e-12):
            step /= 2
        coefficients += step
    return np.full(len(outcome), np.nan)


def _intercept_by_image(sample: RiskSample) -> Floats:
    outcome = sample.happened
    if outcome.all() or not outcome.any():
        return np.full(len(outcome), np.nan)
    return _last_coefficient_by_image(np.ones((len(outcome), 1)), _log_odds(sample), outcome)


def _slope_by_image(sample: RiskSample) -> Floats:
    outcome, log_odds = sample.happened, _log_odds(sample)
    sides = log_odds[outcome], log_odds[~outcome]
    if any(
        first.min(initial=np.inf) >= second.max(initial=-np.inf) for first, second in (sides, sides[::-1])
    ):
        return np.full(len(outcome), np.nan)
    return _last_coefficient_by_image(
        np.column_stack([np.ones(len(outcome)), log_odds]), 0 * log_odds, outcome
    )


@operating_metric(
    "Intercept",
    "calibration intercept",
    higher_is_better=False,
    ideal=0,
    range=(None, None),
    sums=[_intercept_by_image, images],
    interval=SYMMETRIC,
    rests_on=both_classes,
    explanation="What must be added to the log-odds. Above 0, the risks are too low.",
)
def calibration_intercept(total: Floats, count: Floats) -> Floats:
    """The intercept of a logistic fit with the risks' log-odds as a fixed offset."""
    return total / count


@operating_metric(
    "Slope",
    "calibration slope",
    higher_is_better=False,
    ideal=1,
    range=(None, None),
    sums=[_slope_by_image, images],
    interval=SYMMETRIC,
    rests_on=both_classes,
    explanation="What the log-odds must be multiplied by. Below 1, the risks are too extreme.",
)
def calibration_slope(total: Floats, count: Floats) -> Floats:
    """The coefficient of the risks' log-odds in a logistic fit with a free intercept.

    Undefined where the risks separate the classes, or are all the same.
    """
    return total / count
