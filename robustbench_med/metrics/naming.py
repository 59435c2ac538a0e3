"""Tells when a model's outputs seem to be named in the wrong order."""

import numpy as np

from robustbench_med.metrics.sample import Floats, Sample

_LEAST_GAIN = 0.1  # in the mean AUROC of the outputs that would be renamed
_STANDARD_ERRORS = 3


def better_naming(sample: Sample) -> dict[str, str]:
    """The outputs that rank another class far better than their own, each with that class. None, as a rule.

    It is for a warning only: to choose an order by the test labels would flatter any model.
    """
    members, total = sample.one_hot.sum(axis=0), len(sample.labels)
    pairs = members * (total - members)
    ranks = np.stack([_middle_ranks(column) for column in sample.probabilities.T])
    won = ranks @ sample.one_hot - members * (members + 1) / 2
    auroc = np.where(pairs > 0, won / pairs.clip(1), 0.5)  # of each output, for each class
    if (auroc.max(axis=1) - auroc.diagonal()).max() < _LEAST_GAIN:
        return {}
    from scipy.optimize import linear_sum_assignment  # here, because it is slow to load

    outputs, classes = linear_sum_assignment(auroc + 1e-9 * np.eye(len(auroc)), maximize=True)
    if not len(moved := outputs[outputs != classes]):
        return {}
    groups = sample.groups_by_class[moved].clip(1)
    error = np.sqrt(np.mean(1 / groups + 1 / (sample.groups.max() + 1 - groups).clip(1)) / 12 / len(moved))
    if np.mean(auroc[moved, classes[moved]] - auroc[moved, moved]) < max(
        _LEAST_GAIN, _STANDARD_ERRORS * error
    ):
        return {}
    return {sample.classes[output]: sample.classes[classes[output]] for output in moved}


def _middle_ranks(values: Floats) -> Floats:
    """Each value's rank from 1, with ties sharing the mean of theirs."""
    ordered = np.sort(values)
    return np.asarray((ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2)
