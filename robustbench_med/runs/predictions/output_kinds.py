"""Tells whether a file's outputs are probabilities, logits, or scores that only put images in order."""

from pathlib import Path

import numpy as np

from robustbench_med.core.arrays import Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.metrics.probabilities import improper_rows
from robustbench_med.options.files import OutputKind
from robustbench_med.runs.predictions.score_columns import Scores

_FEWEST_TO_TELL = 20  # different values, for logits to be told from probabilities by their range
_FEWEST_BEYOND = 3  # different values beyond 0 to 1. Fewer may be marks for a failure, such as −1 or 999
_ROUNDING = 1e-3


def kind_of_outputs(scores: Scores, path: Path, *, exclude_each_other: bool) -> OutputKind:
    """What the outputs are, by their columns' names and their values. Where that is in doubt, it stops.

    Args:
        scores: whose `kind` is what the names say.
        path: their file.
        exclude_each_other: they are of several classes of which an image has one, and so suit a softmax.
    """
    if scores.kind == "scores":
        note(f"{path} has scores, which get AUROC and average precision alone. See --outputs.")
        return "scores"
    kind = _of_a_softmax(scores, path) if exclude_each_other else _of_sigmoids(scores, path)
    if kind == "scores":
        evidence = "none is negative" if scores.kind == "logits" else "some lie beyond 0 to 1"
        caveat(
            f"The outputs in {path.name} are no {scores.kind or 'probabilities'}: {evidence}. They get AUROC "
            "and average precision alone.",
            f"They run from {scores.values.min():g} to {scores.values.max():g}. If they are logits: "
            "--outputs logits",
        )
    elif scores.kind is None:
        note(f"{listing(scores.columns)} of {path} are taken for probabilities. If not: --outputs scores")
    return kind


def _of_a_softmax(scores: Scores, path: Path) -> OutputKind:
    """A softmax changes the order of the images, so logits and scores cannot stand in for each other."""
    are_probabilities = not len(improper_rows(scores.values))
    if scores.kind == "logits" and are_probabilities:
        raise _no_logits(path)
    if scores.kind is None and not are_probabilities:
        raise InputError(
            f"{listing(scores.columns)} of {path} are no probabilities that sum to 1. Say what they are: "
            "--outputs logits, or --outputs scores"
        )
    return scores.kind or "probabilities"


def _of_sigmoids(scores: Scores, path: Path) -> OutputKind:
    """Each column ranks the images alike, whatever it is. So outputs in doubt still get a right AUROC."""
    distinct: Floats = np.unique(scores.values)
    if scores.kind != "logits":
        beyond = (distinct < -_ROUNDING) | (distinct > 1 + _ROUNDING)
        return "scores" if beyond.sum() >= _FEWEST_BEYOND else "probabilities"
    if len(distinct) < _FEWEST_TO_TELL or distinct.min() < 0:
        return "logits"
    if distinct.max() <= 1:  # as logits, these would say yes to every image
        raise _no_logits(path)
    return "scores"


def _no_logits(path: Path) -> InputError:
    return InputError(
        f"The logits in {path} look like probabilities. If they are, name the columns prob_<class>, or give: "
        "--outputs probabilities"
    )
