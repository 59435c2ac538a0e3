"""The view that takes some classes against the rest, at a threshold that is given or fixed on validation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from robustbench_med.core.arrays import Flags, Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import match_class, sorted_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.keywords import flag_of
from robustbench_med.formats.run import Cell, ModelKey, Protocol, with_seed
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.options.declaration import option
from robustbench_med.runs.run import Run
from robustbench_med.tasks import Feature, task_named
from robustbench_med.tasks.operating_point import OperatingPoint
from robustbench_med.views.validation import is_flattered
from robustbench_med.views.view import Fit, View, view

_DEFAULT_THRESHOLD = 0.5
_FEW_IMAGES = 30  # in validation, of the class that fixes a threshold
_DECIMALS = 12  # of a sum of probabilities, so that 0.1 + 0.7 is at a threshold of 0.8
_ROUNDING = 1e-9  # so that 0.9 of 10 images is 9 of them, whatever the floating-point product


def threshold_at_sensitivity(risks: Floats, positive: Flags, target: float) -> float:
    """The highest threshold whose sensitivity is at least the target.

    Args:
        risks: N probabilities of being positive. An image is flagged at the threshold or above.
        positive: N flags, of which at least one is set.

    Example:
        >>> threshold_at_sensitivity(np.array([0.1, 0.4, 0.7, 0.9]), np.array([0, 1, 1, 1], bool), 0.6)
        0.7
    """
    to_flag = math.ceil(target * positive.sum() - _ROUNDING)
    return float(np.sort(risks[positive])[-to_flag])


def threshold_at_specificity(risks: Floats, positive: Flags, target: float) -> float:
    """The lowest of the risks that, as a threshold, gives at least the target's specificity.

    Example:
        >>> threshold_at_specificity(np.array([0.1, 0.4, 0.7, 0.9]), np.array([0, 0, 1, 1], bool), 1.0)
        0.7
    """
    to_clear = math.ceil(target * (~positive).sum() - _ROUNDING)
    highest_cleared = np.sort(risks[~positive])[to_clear - 1]
    above = risks[risks > highest_cleared]
    return float(above.min() if len(above) else np.nextafter(highest_cleared, np.inf))


def positive_classes(names: Sequence[str], protocol: Protocol) -> list[str]:
    """The classes that --positive means. `2+` is the grade 2 and those above it."""
    known = [name.casefold() for name in protocol.classes]
    chosen: set[int] = set()
    for asked in names:
        and_above = asked.casefold() not in known and asked.endswith("+")
        name = asked.removesuffix("+") if and_above else asked
        if name.casefold() not in known:
            raise unknown("class", name, protocol.classes)
        if and_above and not protocol.ordinal:
            raise InputError("The classes are not known to be grades, so list them: --positive A,B")
        index = match_class(name, protocol.classes)
        chosen.update(range(index, len(known)) if and_above else [index])
    positives = list(sorted_classes(protocol.classes[index] for index in chosen))
    task_named(protocol.task).check_positives(positives, protocol.classes)
    return positives


@view(step=30)
class AtThreshold(View):
    """Flags the images whose risk reaches a threshold. Each model has one threshold under every condition."""

    heading: ClassVar[str] = "Operating point"

    positive: tuple[str, ...] = option(
        "Take these classes against the rest, and report sensitivity and specificity. For grades, 2+ is "
        "that grade and those above it.",
        (),
        metavar="A,B",
        commas=True,
    )
    threshold: float | None = option("Flag an image whose risk is T or more. Default: 0.5.", metavar="T")
    at_sensitivity: float | None = option(
        "Choose the threshold that reaches this sensitivity on validation.", metavar="S"
    )
    at_specificity: float | None = option(
        "Choose the threshold that reaches this specificity on validation.", metavar="S"
    )
    prevalence: float | None = option(
        "Restate PPV, NPV and net benefit for a population with this share of positives.", metavar="P"
    )

    @model_validator(mode="after")
    def _numbers_make_sense(self) -> Self:
        numbers = {name: value for name, value in self.given().items() if name != "positive"}
        for name, value in numbers.items():
            is_allowed_end = (name == "threshold" and value == 0) or (name != "prevalence" and value == 1)
            if not (0 < value < 1 or is_allowed_end):
                raise InputError(f"{flag_of(name)} is a share between 0 and 1, not {value!r}.")
            if not self.positive:
                raise InputError(f"{flag_of(name)} needs the positive class: --positive CLASS")
        ways_to_a_threshold = [flag_of(name) for name in numbers if name != "prevalence"]
        if len(ways_to_a_threshold) > 1:
            raise InputError(f"Give just one of {listing(ways_to_a_threshold)}.")
        return self

    @property
    def option_needing_validation(self) -> str | None:
        if self.at_sensitivity:
            return "--at-sensitivity"
        return "--at-specificity" if self.at_specificity else None

    def check(self, protocol: Protocol) -> None:
        task_named(protocol.task).require(Feature.PROBABILITY_VIEWS)
        positive_classes(self.positive, protocol)

    def fit(self, run: Run) -> Fit:
        positives = positive_classes(self.positive, run.manifest.protocol)
        stated = _DEFAULT_THRESHOLD if self.threshold is None else self.threshold
        thresholds = {model.key: stated for model in run.manifest.models}
        flattered = False
        for validation in run.validation() if self.option_needing_validation else ():
            model = validation.slot.model_key
            thresholds[model] = self._fitted_threshold(_against_the_rest(validation, positives))
            flattered |= is_flattered(f"The threshold of {with_seed(*model)} is fitted", validation, run)
        return _Thresholds(
            positives, thresholds, self.prevalence, self._sentence(positives, stated, flattered)
        )

    def _fitted_threshold(self, validation: Cell) -> float:
        """The threshold that reaches the target on one model's validation cell of two classes."""
        name = with_seed(*validation.slot.model_key)
        risks, is_positive = validation.probabilities[:, 1], validation.labels == 1
        kind = "positive" if self.at_sensitivity else "negative"
        count = int(is_positive.sum() if self.at_sensitivity else (~is_positive).sum())
        if not count:
            raise InputError(
                f"No validation image is {kind}, so no threshold can be fitted. Give --threshold."
            )
        if count < _FEW_IMAGES:
            caveat(f"The threshold of {name} rests on just {count} {kind} validation image(s).")
        if self.at_sensitivity:
            threshold = threshold_at_sensitivity(risks, is_positive, self.at_sensitivity)
        else:
            assert self.at_specificity is not None
            threshold = threshold_at_specificity(risks, is_positive, self.at_specificity)
        note(f"Threshold of {name}: {threshold:.6g}, from {count:,} {kind} validation images.")
        return threshold

    def _sentence(self, positives: Sequence[str], stated: float, flattered: bool) -> str:
        """How results say what was flagged."""
        where = f"a risk of {stated:g} or more"
        target = self.at_sensitivity or self.at_specificity
        if target:
            measure = "sensitivity" if self.at_sensitivity else "specificity"
            images = (
                "images that are also scored, which flatters it" if flattered else "clean validation images"
            )
            where = f"each model's threshold for {100 * target:g}% {measure} on {images}"
        sentence = f"Positive is {' or '.join(positives)}, flagged at {where}."
        if self.prevalence:
            sentence += f" PPV, NPV and net benefit are for a prevalence of {self.prevalence:g}."
        return sentence


@dataclass(frozen=True)
class _Thresholds(Fit):
    positives: Sequence[str]
    by_model: Mapping[ModelKey, float]
    prevalence: float | None
    sentence: str

    def apply(self, cell: Cell) -> Cell:
        task = OperatingPoint(self.by_model[cell.slot.model_key], self.prevalence)
        return replace(_against_the_rest(cell, self.positives), task=task)

    def describe(self, run: Run) -> Run:
        models = [
            model.model_copy(update={"threshold": self.by_model[model.key]}) for model in run.manifest.models
        ]
        run = run.with_protocol(classes=_two_classes(self.positives), ordinal=False, task=OperatingPoint.name)
        return replace(run.with_manifest(models=tuple(models)), notes=[*run.notes, self.sentence])


def _two_classes(positives: Sequence[str]) -> tuple[str, str]:
    """The names of the negative and of the positive class."""
    positive = " or ".join(positives)
    return f"not {positive}" if len(positives) == 1 else "the rest", positive


def _against_the_rest(cell: Cell, positives: Sequence[str]) -> Cell:
    """The cell with two classes, whose second is the positive one, and without images of unknown label."""
    indices = [match_class(name, cell.classes) for name in positives]
    risks = cell.probabilities[:, indices].sum(axis=1)
    risks = (risks.round(_DECIMALS) if len(indices) > 1 else risks).clip(0, 1)
    labels = cell.task.binary_targets(cell.labels, indices)
    classes = _two_classes(positives)
    binary = replace(cell, classes=classes, labels=labels, probabilities=np.column_stack([1 - risks, risks]))
    known_rows = np.flatnonzero(labels != UNKNOWN).tolist()
    if not known_rows:
        raise InputError(f"No image has a known label for {classes[1]}. See --uncertain.")
    return binary if len(known_rows) == len(labels) else binary.take(known_rows)
