"""The view that takes some classes against the rest, at a threshold that is given or fixed on validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustbench_med.core.arrays import Flags, Floats
from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import match_class, sorted_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.formats.run import Cell, ModelRecord, Protocol, with_seed
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.runs.run import Run
from robustbench_med.tasks import task_named
from robustbench_med.tasks.operating_point import OperatingPoint
from robustbench_med.views.validation import shared_images

_FEW = 30  # validation images of the class that fixes a threshold
_DECIMALS = 12  # of a sum of probabilities, so that 0.1 + 0.7 is at a threshold of 0.8


def threshold_at_sensitivity(risks: Floats, positive: Flags, target: float) -> float:
    """The highest threshold whose sensitivity is at least the target."""
    return float(np.sort(risks[positive])[-math.ceil(target * positive.sum() - 1e-9)])


def threshold_at_specificity(risks: Floats, positive: Flags, target: float) -> float:
    """The lowest of the risks that, as a threshold, gives at least the target's specificity."""
    highest_cleared = np.sort(risks[~positive])[math.ceil(target * (~positive).sum() - 1e-9) - 1]
    above = risks[risks > highest_cleared]
    return float(above.min() if len(above) else np.nextafter(highest_cleared, 2))


def positive_classes(names: Sequence[str], protocol: Protocol) -> list[str]:
    """The classes that --positive means."""
    task, chosen = task_named(protocol.task), set[int]()
    if len(names) > 1 and not task.exclusive:
        raise InputError("Each finding has a threshold of its own. Give one at a time: --positive FINDING")
    known = [name.casefold() for name in protocol.classes]
    for asked in names:
        and_above = asked.casefold() not in known and asked.endswith("+")
        if (name := asked.removesuffix("+") if and_above else asked).casefold() not in known:
            raise unknown("class", name, protocol.classes)
        if and_above and not protocol.ordinal:
            raise InputError("The classes are not known to be grades, so list them: --positive A,B")
        place = match_class(name, protocol.classes)
        chosen.update(range(place, len(known)) if and_above else [place])
    if len(chosen) == len(known) and task.exclusive:
        raise InputError(f"Every class of {listing(protocol.classes)} would be positive. Check --positive.")
    return list(sorted_classes(protocol.classes[place] for place in chosen))


@dataclass(frozen=True)
class AtThreshold:
    """Each model keeps its name, and has one threshold under every condition."""

    positive: Sequence[str]  # `2+` is that grade and those above it
    threshold: float | None = None
    at_sensitivity: float | None = None
    at_specificity: float | None = None
    prevalence: float | None = None

    def __call__(self, runs: Sequence[Run]) -> list[Run]:
        return [self._viewed(run) for run in runs]

    def _viewed(self, run: Run) -> Run:
        manifest, positives = run.manifest, positive_classes(self.positive, run.manifest.protocol)
        words = " or ".join(positives)
        classes = (f"not {words}" if len(positives) == 1 else "the rest", words)
        first = next(run.cells(), None)
        thresholds, flattered = {}, False
        for model in manifest.models:
            key = model.name, model.seed
            thresholds[key] = 0.5 if self.threshold is None else self.threshold
            if self.at_sensitivity or self.at_specificity:
                thresholds[key] = self._fitted(
                    model, _against_the_rest(run.validation[key], positives, classes)
                )
                if first and (shared := shared_images(run.validation[key], first)):
                    flattered = True
                    caveat(
                        f"The threshold of {with_seed(*key)} is fitted on {shared:,} of the "
                        f"{len(first.ids):,} images that it is scored on. That flatters it.",
                        "Give --fit-on a run of the validation split.",
                    )

        def viewed(cell: Cell) -> Cell:
            run.model_of(cell.slot)
            task = OperatingPoint(thresholds[cell.slot.model, cell.slot.seed], self.prevalence)
            return replace(_against_the_rest(cell, positives, classes), task=task)

        models = tuple(
            each.model_copy(update={"threshold": thresholds[each.name, each.seed]})
            for each in manifest.models
        )
        ids = frozenset(viewed(first).ids if first else ())  # those whose label is known
        changed = run.changed(
            viewed,
            classes=classes,
            ordinal=False,
            task=OperatingPoint.name,
            n=len(ids) or manifest.protocol.n,
        )
        return replace(
            changed,
            subgroups={name: own & ids for name, own in run.subgroups.items() if own & ids},
            manifest=changed.manifest.model_copy(update={"models": models}),
            notes=[*run.notes, self._sentence(words, flattered)],
        )

    def _fitted(self, model: ModelRecord, cell: Cell) -> float:
        name, positive = with_seed(model.name, model.seed), cell.labels == 1
        count, kind = (
            (int(positive.sum()), "positive") if self.at_sensitivity else (int((~positive).sum()), "negative")
        )
        if not count:
            raise InputError(
                f"No validation image is {kind}, so no threshold can be fitted. Give --threshold."
            )
        if count < _FEW:
            caveat(f"The threshold of {name} rests on just {count} {kind} validation image(s).")
        fit = threshold_at_sensitivity if self.at_sensitivity else threshold_at_specificity
        threshold = fit(cell.probabilities[:, 1], positive, self.at_sensitivity or self.at_specificity or 0)
        note(f"Threshold of {name}: {threshold:.6g}, from {count:,} {kind} validation images.")
        return threshold

    def _sentence(self, words: str, flattered: bool) -> str:
        where = f"a risk of {0.5 if self.threshold is None else self.threshold:g} or more"
        if target := self.at_sensitivity or self.at_specificity:
            images = (
                "images that are also scored, which flatters it" if flattered else "clean validation images"
            )
            where = (
                f"each model's threshold for {100 * target:g}% "
                f"{'sensitivity' if self.at_sensitivity else 'specificity'} on {images}"
            )
        restated = (
            f" PPV, NPV and net benefit are for a prevalence of {self.prevalence:g}."
            if self.prevalence
            else ""
        )
        return f"Positive is {words}, flagged at {where}.{restated}"


def _against_the_rest(cell: Cell, positives: Sequence[str], classes: tuple[str, str]) -> Cell:
    places = [match_class(name, cell.classes) for name in positives]
    risks = cell.probabilities[:, places].sum(axis=1)
    risks = (risks.round(_DECIMALS) if len(places) > 1 else risks).clip(0, 1)
    labels = (
        np.isin(cell.labels, places).astype(np.int64) if cell.task.exclusive else cell.labels[:, places[0]]
    )
    two = replace(cell, classes=classes, labels=labels, probabilities=np.column_stack([1 - risks, risks]))
    if not (known := np.flatnonzero(labels != UNKNOWN).tolist()):
        raise InputError(f"No image has a known label for {classes[1]}. See --uncertain.")
    return two if len(known) == len(labels) else two.take(known)
