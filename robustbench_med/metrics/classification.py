"""How often the predicted class is right, and how well probabilities rank the classes."""

import numpy as np
from numpy.typing import NDArray

from robustbench_med.metrics.registry import Sample, metric

_COLLAPSED_PREDICTIONS = 0.95
_COLLAPSED_LABELS = 0.90


@metric("Acc", higher_is_better=True)
def accuracy(sample: Sample) -> float:
    """The share of images whose most probable class is their label."""
    return float(sample.correct.mean())


def recalls(sample: Sample) -> list[float | None]:
    """Per class, the share of its images that are predicted right; None for a class with no image."""
    return [float(row[k] / row.sum()) if row.any() else None for k, row in enumerate(sample.confusion)]


@metric("BalAcc", higher_is_better=True)
def balanced_accuracy(sample: Sample) -> float:
    """The mean recall of the classes that occur in the labels."""
    return float(np.mean([recall for recall in recalls(sample) if recall is not None]))


@metric("F1", higher_is_better=True)
def macro_f1(sample: Sample) -> float:
    """The mean of 2TP / (2TP + FP + FN) over the classes that are labelled or predicted."""
    totals = sample.confusion.sum(axis=0) + sample.confusion.sum(axis=1)
    return float(np.mean(2 * sample.confusion.diagonal()[totals > 0] / totals[totals > 0]))


@metric("Kappa", higher_is_better=True)
def kappa(sample: Sample) -> float | None:
    """Cohen's kappa: 1 − observed disagreement / disagreement by chance.

    Undefined where labels and predictions are all one class.
    """
    return _weighted_kappa(sample.confusion, 1 - np.eye(len(sample.confusion)))


@metric("QWK", higher_is_better=True)
def qwk(sample: Sample) -> float | None:
    """Kappa with the weight (i − j)² on taking class i for class j, over all declared classes."""
    grades = np.arange(len(sample.confusion), dtype=np.float64)
    return _weighted_kappa(sample.confusion, (grades[:, None] - grades) ** 2)


def _weighted_kappa(confusion: NDArray[np.float64], weights: NDArray[np.float64]) -> float | None:
    by_chance = confusion.sum(axis=1) @ weights @ confusion.sum(axis=0)
    return float(1 - confusion.sum() * (weights * confusion).sum() / by_chance) if by_chance else None


@metric("AUROC", higher_is_better=True)
def auroc(sample: Sample) -> float | None:
    """The mean one-against-the-rest area under the ROC curve of the classes in the labels.

    A tie counts as half. Undefined where the labels are all one class.
    """
    ranks = placements(sample)
    areas = [ranks[member, k].mean() for k, member in enumerate(sample.one_hot.T) if 0 < member.mean() < 1]
    return float(np.mean(areas)) if areas else None


def placements(sample: Sample) -> NDArray[np.float64]:
    """N×C: per class, the share of the other side that an image is ranked rightly against."""
    ranks = np.zeros(sample.probabilities.shape)
    for column, scores, member in zip(ranks.T, sample.probabilities.T, sample.one_hot.T, strict=True):
        for side, sign in ((member, 1), (~member, -1)):
            ours, others = sign * scores[side], np.sort(sign * scores[~side])
            column[side] = (others.searchsorted(ours) + others.searchsorted(ours, "right")) / max(
                1, 2 * len(others)
            )
    return ranks


def collapsed_class(sample: Sample) -> int | None:
    """The class that gets at least 95% of the predictions though it has at most 90% of the labels."""
    shares = sample.confusion.sum(axis=0) / len(sample.labels)
    top = int(shares.argmax())
    collapsed = shares[top] >= _COLLAPSED_PREDICTIONS and sample.one_hot[:, top].mean() <= _COLLAPSED_LABELS
    return top if collapsed else None
