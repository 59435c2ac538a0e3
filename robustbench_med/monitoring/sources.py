"""Opens the reference and the new predictions, and makes sure that one model made both."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.classes import same_classes
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.formats.run import Cell, ImportRecord, ModelRecord, with_seed
from robustbench_med.options.files import FileOptions
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.predictions.unlabelled import read_unlabelled
from robustbench_med.runs.run import Run
from robustbench_med.runs.sources import RunSource, open_runs
from robustbench_med.tasks import task_named
from robustbench_med.tasks.classification import Classification
from robustbench_med.tasks.multi_label import MultiLabel

_UNNAMED = "(unnamed)"  # the model of a file without a `model` column


class NewPredictions(NamedTuple):
    """One model's predictions for the new cases. The cell has their attributes; its labels mean nothing."""

    model: ModelRecord
    cell: Cell


def open_reference(source: RunSource, files: FileOptions) -> list[Run]:
    """The reference's runs: one, or one for each seed of a study."""
    runs = open_runs([source], files)
    task = task_named(runs[0].manifest.protocol.task)
    if not isinstance(task, Classification | MultiLabel):
        raise InputError(
            f"{runs[0].path} is a segmenter's run, which keeps no probability for each image that could be "
            "compared without masks. `monitor` is for classes and findings."
        )
    return runs


def read_new(path: Path, reference: Run, files: FileOptions) -> list[NewPredictions]:
    """The predictions in a file, or the clean ones in a run folder, in the reference's order of classes."""
    protocol = reference.manifest.protocol
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a predictions file, or images with --model.")
    if path.is_dir():
        return _of_run_folder(path, reference)
    if files.labels and reference.path.is_dir():
        note(f"{files.labels} is not read, since no labels are needed. --metadata takes patients from it.")
    with collected_caveats() as caveats:
        cells = read_unlabelled(path, files, task_named(protocol.task), protocol.classes, _UNNAMED)
    return [
        NewPredictions(ModelRecord(name=cell.slot.model, seed=cell.slot.seed, caveats=tuple(caveats)), cell)
        for cell in cells
    ]


def _of_run_folder(path: Path, reference: Run) -> list[NewPredictions]:
    folder, wanted = RunFolder(path), reference.manifest.protocol
    if not folder.manifest_path.is_file():
        raise InputError(
            f"{path} is a folder, and no run. If it holds images, give their model: --model MODEL"
        )
    run = folder.load()
    protocol = run.manifest.protocol
    if protocol.task != wanted.task or not same_classes(protocol.classes, wanted.classes):
        raise InputError(
            f"Class mismatch: {reference.path} has {listing(wanted.classes)} ({wanted.task}), but {path} has "
            f"{listing(protocol.classes)} ({protocol.task})."
        )
    if protocol.origin == wanted.origin == "sweep" and (protocol.size, protocol.fit) != (
        wanted.size,
        wanted.fit,
    ):
        raise InputError(
            f"{path} and {reference.path} resize or crop differently, which would look like a shift. "
            "Evaluate both with the same --size and --fit."
        )
    found = [
        NewPredictions(
            run.model_of(cell.slot), replace(cell.in_class_order(wanted.classes), attributes=run.attributes)
        )
        for cell in run.cells()
        if cell.slot.condition.is_clean
    ]
    if not found:
        raise InputError(f"{path} has no predictions for clean images. Repeat the command that started it.")
    return found


def matched(
    references: Sequence[Run], new: Sequence[NewPredictions], stated: str | None, path: Path
) -> tuple[Run, NewPredictions]:
    """The reference's run of just the model that made the new predictions, and those predictions.

    Args:
        references: as from `open_reference`.
        new: all that `path` holds.
        stated: the user's --reference-model. It goes before names, but never before weights.
        path: of the new predictions, for messages.
    """
    origin = references[0].path
    candidates = [(run, model) for run in references for model in run.manifest.models]
    names = [with_seed(*model.key) for _, model in candidates]
    if stated:
        candidates = [
            (run, model) for run, model in candidates if stated in (model.name, with_seed(*model.key))
        ]
        if not candidates:
            raise unknown("model", stated, names)
    if len({predictions.cell.slot.condition for predictions in new}) > 1:
        raise InputError(f"{path} has rows of several corruptions or severities. Keep the rows of one.")
    pairs = [
        (run, model, predictions)
        for run, model in candidates
        for predictions in new
        if _is_same_model(model, predictions.model, run, is_stated=bool(stated) and len(new) == 1)
    ]
    if not pairs:
        raise _other_model([model for _, model in candidates], new[0].model, origin, path)
    if len(pairs) > 1:
        possible = list(dict.fromkeys(with_seed(*model.key) for _, model, _ in pairs))
        if len(possible) == 1:
            raise InputError(f"{path} has the predictions of several models. Keep those of {possible[0]}.")
        raise InputError(
            f"{origin} has the models {listing(possible)}. Say which is to be monitored: "
            f"--reference-model '{possible[0]}'"
        )
    ((run, model, predictions),) = pairs
    of_model = run.only(list(filter(model.owns, run.manifest.planned))).in_memory()
    if not any(cell.slot.condition.is_clean for cell in of_model.cells()):
        raise InputError(f"{run.path} lacks {model.slot(CLEAN)}, which the new cases are held against.")
    return of_model, predictions


def _is_same_model(known: ModelRecord, new: ModelRecord, run: Run, *, is_stated: bool) -> bool:
    """By the weights if both sides know them, and else by whatever names the two sides state."""
    if known.weights and new.weights:
        is_same_elsewhere = bool(known.fingerprint) and known.fingerprint == new.fingerprint
        return known.weights == new.weights or (is_same_elsewhere and known.views == new.views == ())
    if is_stated:
        return True
    if new.name == _UNNAMED and _calibrations_of(known):  # the file may hold the outputs from before those
        return False
    if None not in (known.seed, new.seed) and known.seed != new.seed:
        return False
    files = run.manifest.data.files if isinstance(run.manifest.data, ImportRecord) else ()
    is_named_after_its_file = len(run.manifest.models) == 1 and known.name in (
        Path(file).stem for file in files
    )
    return new.name in (known.name, _UNNAMED) or (is_named_after_its_file and not new.weights)


def _calibrations_of(model: ModelRecord) -> list[str]:
    """The calibrations that a model's stored probabilities have passed through."""
    return [view for view in model.views if view != "edited"]


def _other_model(known: Sequence[ModelRecord], new: ModelRecord, origin: Path, path: Path) -> InputError:
    names = [with_seed(*model.key) for model in known]
    if new.name == _UNNAMED and _calibrations_of(known[0]):
        return InputError(
            f"{origin} holds probabilities after a calibration ({listing(_calibrations_of(known[0]))}), and "
            f"nothing says that {path} does. If it does not, give the uncalibrated run, with --calibrate. If "
            f"it does, say so: --reference-model '{names[0]}'"
        )
    if new.weights and all(model.weights for model in known):
        return InputError(
            f"{new.name} has other weights or options than {listing(names)} in {origin}, so its outputs "
            "would differ without any shift. Give the model as it was evaluated, with options such as "
            "--calibration and --tta. Or make a reference for this one: robustmed evaluate"
        )
    return InputError(
        f"The predictions for {path} are of {with_seed(*new.key)}, but {origin} has {listing(names)}. "
        "Another model's outputs differ without any shift. If it is the same model, say so: "
        f"--reference-model '{names[0]}'"
    )
