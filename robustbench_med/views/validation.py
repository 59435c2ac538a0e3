"""Finds the validation predictions that a view is fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from robustbench_med.core.caveats import (
    NO_PATIENTS,
    OTHER_DATA,
    TRAINING_IMAGES,
    VALIDATION_FROM_TRAINING,
    caveat,
)
from robustbench_med.core.classes import same_classes
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.tables import are_row_numbers
from robustbench_med.formats.run import Cell, ModelRecord, with_seed
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.run import Run
from robustbench_med.tasks import Feature

_MOST_ALIKE_BY_CHANCE = 20  # different probabilities, that two sets of images may both have
_SAME_LABELS = 0.95  # the share of numbered images that two tables of the same ones label alike


def with_validation(
    runs: Sequence[Run],
    fit_on: Sequence[Run],
    option: str,
    prepare: Callable[[Sequence[Run]], Sequence[Run]] = list,
) -> list[Run]:
    """The runs, each with its models' validation cells: those of `fit_on`, or else the runs' own.

    Args:
        option: the flag that needs them, for messages.
        prepare: gives the validation runs what else the views need of them, such as their lesions.
    """
    are_own = not fit_on
    if are_own:
        fit_on = _kept_validation_runs(runs, option)
    cells = ValidationCells(prepare(fit_on), first_counts=are_own)
    scored = {run.manifest.protocol.images for run in runs}
    tests = [
        source.path
        for source in fit_on
        if source.manifest.protocol.split == "test" and source.manifest.protocol.images not in scored
    ]
    if tests:
        caveat(
            "The images that served for validation here are another run's test split.",
            f"{listing(tests)} is of a test split. Did you mean --fit-on {tests[0]}/validation?",
        )
    return [_with_cells(run, cells) for run in runs]


def _kept_validation_runs(runs: Sequence[Run], option: str) -> list[Run]:
    """The validation predictions that `evaluate` has kept inside these runs' folders."""
    folders = dict.fromkeys(RunFolder(run.path).validation for run in runs)
    kept = [folder.load() for folder in folders if folder.manifest_path.is_file()]
    if not kept:
        raise InputError(
            f"{option} needs --fit-on RUN: the same models evaluated with --split val. Or give {option} "
            "to `evaluate`, which then makes and keeps those predictions. A study does so for its [views]."
        )
    if runs[0].manifest.protocol.fingerprint not in (run.manifest.protocol.fingerprint for run in kept):
        raise InputError(
            f"{runs[0].path} has no validation predictions, so {option} would be fitted on the external "
            f"data of {kept[0].path}. Give {option} to `evaluate` on the first data too, or name a "
            "run: --fit-on RUN"
        )
    note(f"Fitting on the validation predictions in {listing((run.path for run in kept), 3)}.")
    return kept


def _with_cells(run: Run, found: "ValidationCells") -> Run:
    """The run with a validation cell for each model, under the model's own name and order of classes."""
    classes = run.manifest.protocol.classes
    cells = [
        replace(found.of(model, run).in_class_order(classes), slot=model.slot(CLEAN))
        for model in run.manifest.models
    ]
    return replace(run, validation=lambda: iter(cells))


def is_flattered(what_is_fitted: str, validation: Cell, run: Run) -> bool:
    """Whether a fit's validation images are among those that a run scores. If so, raise a caveat.

    Args:
        what_is_fitted: begins the caveat, as in "net is calibrated".
    """
    scored = next(run.cells(), None)
    shared = shared_images(validation, scored) if scored else 0
    if scored and shared:
        caveat(
            f"{what_is_fitted} on {shared:,} of the {len(scored.ids):,} images that it is scored on. "
            "That flatters its results.",
            "Give --fit-on a run of the validation split.",
        )
    return bool(shared)


class _Candidate(NamedTuple):
    """A clean cell that could be some model's validation predictions."""

    run: Run
    model: ModelRecord
    cell: Cell


class ValidationCells:
    """The clean cells of the runs that were given as --fit-on."""

    def __init__(self, runs: Sequence[Run], *, first_counts: bool) -> None:
        self._first_counts = first_counts  # of several runs that have a model's cell
        self._found = [
            _Candidate(run, run.model_of(cell.slot), cell)
            for run in runs
            for cell in run.cells()
            if cell.slot.condition.is_clean
        ]
        self.origin = listing(dict.fromkeys(run.path for run in runs))
        self._used_for: dict[object, Run] = {}  # by place and test set, for models that have only a name

    def of(self, model: ModelRecord, run: Run) -> Cell:
        """The validation cell of one of a run's models, known by its weights or, if imported, its name."""
        place = self._place_of(model, run)
        source, record, cell = self._found[place]
        cell.task.require(Feature.PROBABILITY_VIEWS)
        if not same_classes(cell.classes, classes := run.manifest.protocol.classes):
            raise InputError(
                f"Class mismatch: {source.path} has the classes {listing(cell.classes)}, "
                f"but {run.path} has {listing(classes)}."
            )
        other = self._used_for.setdefault((place, run.manifest.protocol.images), run)
        if not (model.weights and record.weights) and other.path != run.path:
            raise InputError(
                f"'{record.name}' in {source.path} could be the model of {other.path} or of "
                f"{run.path}. Give each its own validation predictions, and its own name in a `model` column."
            )
        if source.manifest.protocol.split in ("train", "all") or TRAINING_IMAGES in record.caveats:
            caveat(
                f"The images that served for validation may include training images, on which {model.name} "
                "is too sure.",
                f"Make {source.path} with --split val.",
            )
        if VALIDATION_FROM_TRAINING in record.caveats:
            caveat(VALIDATION_FROM_TRAINING, "Give --fit-on the predictions of its own validation images.")
        trained, fitted = model.header(), source.manifest.dataset
        if trained and fitted and trained.data.fingerprint != fitted.fingerprint:
            caveat(f"{model.name} is fitted on {fitted.name}, which is not the data as it was trained on.")
        _say_if_patients_may_be_shared(source, cell, run)
        return cell

    def _place_of(self, model: ModelRecord, run: Run) -> int:
        """Where a model's cell stands among the candidates. None, or several that differ, is an error."""
        name, found = with_seed(*model.key), self._found
        places = self._places_by_weights(model) or self._places_by_name(model, run)
        if not places:
            raise InputError(
                f"{self.origin} has no clean predictions of {name}. "
                "Evaluate that same model with --split val, and add that run with --fit-on. "
                "Predictions files are matched by their `model` column."
            )
        if len(places) > 1 and model.weights:  # runs that hold the same images count once
            places = list({found[place].cell.images_digest(): place for place in places}.values())
        if len(places) > 1 and self._first_counts and model.weights:
            note(f"{name} is fitted on {found[min(places)].run.path}, the first that has it.")
            return min(places)
        if len(places) > 1:
            paths = listing(found[place].run.path for place in places)
            raise InputError(f"{paths} all have predictions of {name}. Give --fit-on just one of them.")
        return places[0]

    def _places_by_weights(self, model: ModelRecord) -> list[int]:
        """One place in each run that has these weights, under whatever names."""
        by_run = {
            candidate.run.path: place
            for place, candidate in enumerate(self._found)
            if model.weights and candidate.model.weights == model.weights
        }
        return list(by_run.values())

    def _places_by_name(self, model: ModelRecord, run: Run) -> list[int]:
        """Imported predictions have no weights, so they go by name. Two lone models match anyway."""
        unweighed = {
            place: candidate
            for place, candidate in enumerate(self._found)
            if not (model.weights and candidate.model.weights)
        }
        places = [place for place, candidate in unweighed.items() if model.owns(candidate.cell.slot)]
        if not places and len(unweighed) == len(self._found) == len(run.manifest.models) == 1:
            note(f"Taking '{unweighed[0].model.name}' in {self.origin} for the same model as '{model.name}'.")
            return [0]
        return places


def _say_if_patients_may_be_shared(source: Run, validation: Cell, run: Run) -> None:
    """Two splits of one dataset were checked when it was read. Of others, only files still name patients."""
    fingerprint, scored = run.manifest.protocol.fingerprint, next(run.cells(), None)
    is_one_dataset = fingerprint is not None and fingerprint == source.manifest.protocol.fingerprint
    if is_one_dataset or scored is None or shared_images(validation, scored):
        return
    if source.path.is_file() and run.path.is_file() and all(map(_names_groups, (validation, scored))):
        patients = {group.casefold() for group in validation.groups}
        if count := sum(group.casefold() in patients for group in scored.groups):
            caveat(
                f"LEAK: {count:,} of the {len(scored.ids):,} images that are scored have the id of a lesion "
                "or patient in validation. That flatters results."
            )
    elif not all(NO_PATIENTS in model.caveats for model in run.manifest.models):
        caveat(OTHER_DATA)


def _names_groups(cell: Cell) -> bool:
    """Whether a predictions file named lesions or patients. Without them, each image is its own group."""
    return list(cell.groups) != list(cell.ids)


def shared_images(first: Cell, second: Cell) -> int:
    """How many images two cells have in common, as far as their ids, labels and predictions tell."""
    outputs, other_outputs = (np.sort(cell.probabilities, axis=None) for cell in (first, second))
    is_varied = len(np.unique(outputs)) > _MOST_ALIKE_BY_CHANCE
    if is_varied and outputs.shape == other_outputs.shape and np.allclose(outputs, other_outputs, 0, 1e-9):
        return len(first.ids)  # the same predictions, whatever their ids and their order
    if are_row_numbers(first.ids) and are_row_numbers(second.ids) and len(first.ids) != len(second.ids):
        return 0  # files without ids number their rows
    ours, theirs = map(_classes_by_id, (first, second))
    shared = ours.keys() & theirs.keys()
    if not all(image.isdecimal() for image in shared):
        return len(shared)
    # Plain numbers recur from one table to the next, so the labels must agree too.
    agreed = sum(ours[image] == theirs[image] for image in shared)
    return len(shared) if agreed >= _SAME_LABELS * len(shared) else 0


def _classes_by_id(cell: Cell) -> dict[str, set[str]]:
    flags = cell.task.classes_in(cell.labels, cell.classes)
    return {
        image: set(compress(cell.classes, has_class))
        for image, has_class in zip(cell.ids, flags, strict=True)
    }
