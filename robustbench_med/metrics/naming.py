"""Tells when a model's outputs seem to be named in the wrong order."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import gammaln, log_ndtr

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.core.errors import listing

_LEAST_GAIN = 0.1  # in the mean AUROC of the outputs that would be renamed
_STANDARD_ERRORS = 3
_LEAST_DICE = 0.3  # that each renamed channel must reach, and that they must gain on average
_FALSE_ALARMS = 0.005  # for outputs that know nothing, by a bound over all the namings


def misnaming(model: str, renamed: Mapping[str, str]) -> str:
    """The sentence on a model whose outputs fit other classes than those that they are named for."""
    fits = listing((f"'{output}' fits '{better}'" for output, better in renamed.items()), 6)
    return f"WRONG CLASS ORDER? Of the outputs of {model}, {fits} far better."


def better_naming(
    probabilities: Floats, has_class: Flags, names: Sequence[str], groups: Indices
) -> dict[str, str]:
    """The outputs that rank another class far better than their own, each with that class. None, as a rule.

    The order is never changed for the user: to choose one by the test labels would flatter any model.

    Args:
        has_class: N×C, whether each image has each class or finding.
        groups: each image's lesion or patient, numbered from 0.
    """
    members, total = has_class.sum(axis=0), len(has_class)
    pairs = members * (total - members)
    ranks = np.stack([_middle_ranks(column) for column in probabilities.T])
    won = ranks @ has_class - members * (members + 1) / 2
    auroc = np.where(pairs > 0, won / pairs.clip(1), 0.5)  # of each output, for each class
    if (auroc.max(axis=1) - auroc.diagonal()).max() < _LEAST_GAIN:
        return {}
    from scipy.optimize import linear_sum_assignment  # here, because it is slow to load

    outputs, classes = linear_sum_assignment(auroc + 1e-9 * np.eye(len(auroc)), maximize=True)
    if not len(moved := outputs[outputs != classes]):
        return {}
    with_class = np.array([len(np.unique(groups[has_class[:, index]])) for index in classes[moved]]).clip(1)
    without_class = (groups.max() + 1 - with_class).clip(1)
    variance = np.mean(1 / with_class + 1 / without_class) / 12  # Mann and Whitney's
    error = np.sqrt(variance / len(moved) * (1 + (len(moved) - 1) / (len(auroc) - 1) ** 2))
    namings = gammaln(len(auroc) + 1) - gammaln(len(auroc) - len(moved) + 1)  # the log of how many there are
    better, own = auroc[moved, classes[moved]].mean(), auroc[moved, moved].mean()
    beyond_chance = log_ndtr((0.5 - better) / error) + namings < np.log(_FALSE_ALARMS)
    if not beyond_chance or better - own < max(_LEAST_GAIN, _STANDARD_ERRORS * error):
        return {}
    return {names[output]: names[classes[output]] for output in moved}


def better_naming_of_channels(confusion: Indices, names: Sequence[str]) -> dict[str, str]:
    """A segmenter's channels that overlap another class far better than their own, each with that class.

    Args:
        confusion: how many pixels each channel (a row) gets of each class in the masks (a column).
    """
    from scipy.optimize import linear_sum_assignment  # here, because it is slow to load

    in_masks = confusion.sum(axis=0)
    dice = 2 * confusion / (confusion.sum(axis=1, keepdims=True) + in_masks).clip(1)
    channels, classes = linear_sum_assignment(dice + 1e-9 * np.eye(len(dice)), maximize=True)
    moved = channels[channels != classes]
    judged = moved[in_masks[classes[moved]] > 0]
    better, own = dice[judged, classes[judged]], dice[classes[judged], classes[judged]]
    if not len(judged) or better.min() < _LEAST_DICE or (better - own).mean() < _LEAST_DICE:
        return {}
    return {names[channel]: names[classes[channel]] for channel in moved}


def _middle_ranks(values: Floats) -> Floats:
    """Each value's rank from 1, with ties sharing the mean of theirs."""
    ordered = np.sort(values)
    return np.asarray((ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2)
