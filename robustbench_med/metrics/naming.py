"""Tells when a model's outputs seem to be named in the wrong order.

The order is never changed for the user: to choose one by the test labels would flatter any model.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import gammaln, log_ndtr

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.core.errors import listing
from robustbench_med.metrics.sample import count_groups_by_column

_LEAST_GAIN = 0.1  # in the mean AUROC of the outputs that would be renamed
_STANDARD_ERRORS = 3  # that this gain must also amount to
_FALSE_ALARMS = 0.005  # for outputs that know nothing, by a bound over all the namings
_LEAST_DICE = 0.3  # that each renamed channel must reach, and that they must gain on average


def misnaming(model: str, renamed: Mapping[str, str]) -> str:
    """The sentence on a model whose outputs fit other classes than those that they are named for."""
    fits = listing((f"'{output}' fits '{better}'" for output, better in renamed.items()), 6)
    return f"WRONG CLASS ORDER? Of the outputs of {model}, {fits} far better."


def better_naming(
    probabilities: Floats, has_class: Flags, names: Sequence[str], groups: Indices
) -> dict[str, str]:
    """Find the outputs that rank another class far better than the one that they are named for.

    The naming with the best total AUROC is reported if it is better than guessing, even as the best of so
    many namings, and clearly better than the present one.

    Args:
        probabilities: N×C.
        has_class: N×C, whether each image has each class or finding.
        names: the C names, of the outputs and of the classes alike.
        groups: N, each image's lesion or patient, numbered from 0.

    Returns:
        Each such output's name, with the class that it fits. As a rule there is none.

    Example:
        >>> has_class = np.eye(2, dtype=bool)[np.arange(40) % 2]
        >>> better_naming(np.where(has_class, 0.1, 0.9), has_class, ["mel", "nv"], groups=np.arange(40))
        {'mel': 'nv', 'nv': 'mel'}
    """
    auroc = _auroc_of_every_pairing(probabilities, has_class)
    if (auroc.max(axis=1) - auroc.diagonal()).max() < _LEAST_GAIN:
        return {}
    outputs, new_classes = _best_renaming(auroc)
    n_classes, n_renamed = len(auroc), len(outputs)
    if not n_renamed:
        return {}
    renamed_auroc, present_auroc = auroc[outputs, new_classes].mean(), auroc[outputs, outputs].mean()

    # The standard error of that mean AUROC for outputs that know nothing, by Mann and Whitney's variance.
    with_class = count_groups_by_column(groups, has_class[:, new_classes]).clip(1)
    without_class = (groups.max() + 1 - with_class).clip(1)
    variance = np.mean(1 / with_class + 1 / without_class) / 12
    correlation = 1 / (n_classes - 1) ** 2  # of two outputs' AUROCs, as the probabilities sum to 1
    standard_error = np.sqrt(variance / n_renamed * (1 + (n_renamed - 1) * correlation))

    log_p = log_ndtr((0.5 - renamed_auroc) / standard_error)
    log_n_namings = gammaln(n_classes + 1) - gammaln(n_classes - n_renamed + 1)
    beats_guessing = log_p + log_n_namings < np.log(_FALSE_ALARMS)
    beats_present = renamed_auroc - present_auroc >= max(_LEAST_GAIN, _STANDARD_ERRORS * standard_error)
    if not (beats_guessing and beats_present):
        return {}
    return {names[output]: names[new] for output, new in zip(outputs, new_classes, strict=True)}


def better_naming_of_channels(confusion: Indices, names: Sequence[str]) -> dict[str, str]:
    """Find a segmenter's channels that overlap another class far better than the one that they are named for.

    Args:
        confusion: C×C, how many pixels each channel (a row) gets of each class in the masks (a column).
        names: the C names, of the channels and of the classes alike.

    Returns:
        Each such channel's name, with the class that it fits. As a rule there is none.

    Example:
        >>> better_naming_of_channels(np.array([[5, 95], [890, 10]]), ["background", "lesion"])
        {'background': 'lesion', 'lesion': 'background'}
    """
    in_masks, in_channels = confusion.sum(axis=0), confusion.sum(axis=1, keepdims=True)
    dice = 2 * confusion / (in_channels + in_masks).clip(1)
    channels, new_classes = _best_renaming(dice)
    occurs = in_masks[new_classes] > 0  # a class that is in no mask says nothing
    renamed_dice, present_dice = dice[channels, new_classes][occurs], dice[new_classes, new_classes][occurs]
    if not occurs.any() or min(renamed_dice.min(), (renamed_dice - present_dice).mean()) < _LEAST_DICE:
        return {}
    return {names[channel]: names[new] for channel, new in zip(channels, new_classes, strict=True)}


def _auroc_of_every_pairing(probabilities: Floats, has_class: Flags) -> Floats:
    """C×C: the AUROC of each output (a row) for each class (a column), from rank sums. 0.5 if undefined."""
    import pandas as pd  # its ranks are those of scipy.stats, which takes a second to load

    ranks = pd.DataFrame(probabilities).rank(method="average").to_numpy()
    n_positives = has_class.sum(axis=0)
    n_pairs = n_positives * (len(has_class) - n_positives)
    pairs_won = ranks.T @ has_class - n_positives * (n_positives + 1) / 2
    return np.where(n_pairs > 0, pairs_won / n_pairs.clip(1), 0.5)


def _best_renaming(fit: Floats) -> tuple[Indices, Indices]:
    """Match outputs (rows) to classes (columns) for the best total fit. Give those that move, and where."""
    from scipy.optimize import linear_sum_assignment  # here, because it is slow to load

    ties_stay = 1e-9 * np.eye(len(fit))
    outputs, classes = linear_sum_assignment(fit + ties_stay, maximize=True)
    moves = outputs != classes
    return outputs[moves], classes[moves]
