"""How often the predicted class is right, and how well probabilities rank the classes."""

import numpy as np

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.metrics.registry import metric
from robustbench_med.metrics.sample import Sample
from robustbench_med.stats.intervals import RARE_LARGE_ERRORS, SHARE

# Statistics of single images. A metric's argument is the sum of the statistic in the same place.


def images(sample: Sample) -> Floats:
    """1 for each image, so that the sum is their number."""
    return np.ones(len(sample.groups))


def _correct(sample: Sample) -> Flags:
    return sample.correct


def _labelled(sample: Sample) -> Flags:
    return sample.one_hot


def _predicted(sample: Sample) -> Flags:
    return np.asarray(sample.predicted[:, None] == np.arange(len(sample.classes)))


def _true_positives(sample: Sample) -> Flags:
    return sample.one_hot & sample.correct[:, None]


def _squared_distance(sample: Sample) -> Indices:
    return (sample.labels - sample.predicted) ** 2


def _placements_of_members(sample: Sample) -> Floats:
    return sample.placements * sample.one_hot


def _placements_of_others(sample: Sample) -> Floats:
    return sample.placements * ~sample.one_hot


def _groups_by_class(sample: Sample) -> Indices:
    return sample.groups_by_class


def mean_of_defined(by_class: Floats) -> Floats:
    return np.asarray(np.nansum(by_class, axis=1) / (~np.isnan(by_class)).sum(axis=1))


@metric("Acc", "accuracy", higher_is_better=True, sums=[_correct, images], interval=SHARE)
def accuracy(correct: Floats, count: Floats) -> Floats:
    """The share of images whose predicted class is their label."""
    return correct / count


@metric(
    "Recall",
    "recall",
    higher_is_better=True,
    sums=[_true_positives, _labelled],
    interval=SHARE,
    per_class=True,
    rests_on=_groups_by_class,
    tolerance=0.05,
)
def recall(true_positives: Floats, labelled: Floats) -> Floats:
    """For each class, the share of its images that are predicted right.

    Undefined for a class with no image.
    """
    return true_positives / labelled


@metric(
    "BalAcc",
    "balanced accuracy",
    higher_is_better=True,
    sums=[_true_positives, _labelled],
    rests_on=_groups_by_class,
    mean_of=recall,
    tolerance=0.02,
)
def balanced_accuracy(true_positives: Floats, labelled: Floats) -> Floats:
    """The mean recall of the classes that occur in the labels."""
    return mean_of_defined(recall(true_positives, labelled))


def _f1_by_class(true_positives: Floats, labelled: Floats, predicted: Floats) -> Floats:
    return 2 * true_positives / (labelled + predicted)


@metric(
    "F1",
    "macro-averaged F1",
    higher_is_better=True,
    explanation="The balance of precision and recall, with every class counting alike.",
    sums=[_true_positives, _labelled, _predicted],
    rests_on=_groups_by_class,
    mean_of=_f1_by_class,
)
def macro_f1(true_positives: Floats, labelled: Floats, predicted: Floats) -> Floats:
    """The mean of 2TP / (2TP + FP + FN) over the classes that are labelled or predicted."""
    return mean_of_defined(_f1_by_class(true_positives, labelled, predicted))


@metric(
    "Kappa",
    "Cohen's kappa",
    higher_is_better=True,
    explanation="Agreement with the labels beyond chance: 1 is perfect, and 0 is guessing.",
    range=(-1, 1),
    sums=[_correct, images, _labelled, _predicted],
)
def kappa(correct: Floats, count: Floats, labelled: Floats, predicted: Floats) -> Floats:
    """Cohen's kappa: 1 − observed disagreement / disagreement by chance.

    Undefined where labels and predictions are all one class.
    """
    return np.asarray(1 - count * (count - correct) / (count**2 - (labelled * predicted).sum(axis=1)))


@metric(
    "QWK",
    "quadratically weighted kappa",
    tasks=["classification"],
    higher_is_better=True,
    explanation="Agreement beyond chance, in which a grade that is further off costs more. 1 is perfect.",
    range=(-1, 1),
    sums=[_squared_distance, images, _labelled, _predicted],
)
def qwk(distance: Floats, count: Floats, labelled: Floats, predicted: Floats) -> Floats:
    """Kappa with the weight (i − j)² on taking class i for class j, over all declared classes."""
    grades = np.arange(labelled.shape[1], dtype=np.float64)
    by_chance = ((labelled @ (grades[:, None] - grades) ** 2) * predicted).sum(axis=1)
    return np.asarray(1 - count * distance / by_chance)


def _auroc_by_class(members: Floats, others: Floats, labelled: Floats, count: Floats) -> Floats:
    of_members, of_others = members / labelled, others / (count[:, None] - labelled)
    return np.asarray(of_members + (of_others - of_others[0]))


def _groups_of_smaller_side(sample: Sample) -> Indices:
    """For each class, its groups or, if they are fewer, those of all the other classes."""
    own = sample.groups_by_class
    return np.asarray(np.minimum(own, own.sum() - own))


@metric(
    "AUROC",
    "area under the ROC curve",
    higher_is_better=True,
    explanation="How well each class is ranked above the rest: 1 is perfect, and 0.5 is guessing.",
    sums=[_placements_of_members, _placements_of_others, _labelled, images],
    interval=RARE_LARGE_ERRORS,
    rests_on=_groups_of_smaller_side,
    mean_of=_auroc_by_class,
)
def auroc(members: Floats, others: Floats, labelled: Floats, count: Floats) -> Floats:
    """The mean one-against-the-rest area under the ROC curve of the classes in the labels.

    A tie counts as half. Undefined where the labels are all one class. The resamples are linearised, as in
    DeLong's method: the mean placement of a class's images, plus the change in that of the others.
    """
    return mean_of_defined(_auroc_by_class(members, others, labelled, count)).clip(0, 1)
