"""Tells when a model's outputs seem to be named in the wrong order."""

import numpy as np
from scipy.special import gammaln, log_ndtr

from robustbench_med.metrics.sample import Floats, Sample

_LEAST_GAIN = 0.1  # in the mean AUROC of the outputs that would be renamed
_STANDARD_ERRORS = 3
_FALSE_ALARMS = 0.005  # for outputs that know nothing, by a bound over all the namings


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
    groups = sample.groups_by_class[classes[moved]].clip(1)
    variance = np.mean(1 / groups + 1 / (sample.groups.max() + 1 - groups).clip(1)) / 12  # Mann and Whitney's
    error = np.sqrt(variance / len(moved) * (1 + (len(moved) - 1) / (len(auroc) - 1) ** 2))
    namings = gammaln(len(auroc) + 1) - gammaln(len(auroc) - len(moved) + 1)  # the log of how many there are
    better, own = auroc[moved, classes[moved]].mean(), auroc[moved, moved].mean()
    beyond_chance = log_ndtr((0.5 - better) / error) + namings < np.log(_FALSE_ALARMS)
    if not beyond_chance or better - own < max(_LEAST_GAIN, _STANDARD_ERRORS * error):
        return {}
    return {sample.classes[output]: sample.classes[classes[output]] for output in moved}


def _middle_ranks(values: Floats) -> Floats:
    """Each value's rank from 1, with ties sharing the mean of theirs."""
    ordered = np.sort(values)
    return np.asarray((ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2)
