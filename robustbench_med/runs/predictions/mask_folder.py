"""Reads a folder of predicted masks, and scores it against a folder of true ones."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.caveats import caveat
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.console import note, progress
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.groups import say_if_patients_are_unknown
from robustbench_med.data.images.files import find_images
from robustbench_med.data.masks.files import MaskError, MaskFiles
from robustbench_med.data.masks.values import IGNORE, MOST_CLASSES, describe_values, name_values, spelled
from robustbench_med.data.names import NameIndex
from robustbench_med.data.targets.label_map import LabelMap
from robustbench_med.formats.run import Cell, ModelRecord
from robustbench_med.metrics.mask_sums import BACKGROUND, IGNORED, predicted_mask_sums
from robustbench_med.options.files import FileOptions
from robustbench_med.runs.predictions.mask_names import masks_by_id
from robustbench_med.tasks import PREDICTED_MASKS


def holds_masks(path: Path) -> bool:
    """Whether a path is a folder of pictures, and neither a run nor a study."""
    if not path.is_dir() or (path / "manifest.json").exists() or any(path.glob("seed-*/*/manifest.json")):
        return False
    return next(find_images(path), None) is not None


def paired_ids(ours: Sequence[str], theirs: Sequence[str], folder: Path) -> dict[str, str]:
    """For each of our ids that has one, the id in a folder with the same name, in whichever subfolder."""
    exact, index = set(theirs), NameIndex(theirs)
    matches = {name: [name] if name in exact else index.overlapping(name) for name in ours}
    if not any(matches.values()):
        matches = {name: index.like(name) for name in ours}
    pairs = {name: found[0] for name, found in matches.items() if found}
    if max(map(len, matches.values())) > 1 or len(set(pairs.values())) < len(pairs):
        raise InputError(
            f"The names in {folder} do not tell the images apart. Give both sides the same subfolders."
        )
    return pairs


def names_of_predicted_values(
    values: Iterable[int], classes: Sequence[str], names_of_true: Mapping[int, str], label_map: LabelMap
) -> dict[int, str]:
    """What each value in predicted masks stands for. One that cannot be told is left out.

    A value means what it does in the true masks. But with one foreground class, a lone value is that class,
    so that masks of 0 and 1 can be held against masks of 0 and 255.

    Args:
        values: those of all the predicted masks.
        classes: of the true masks, the background first.
        names_of_true: what the true masks' values stand for, as far as that is known.
        label_map: the user's --map-labels.

    Example:
        >>> names_of_predicted_values([0, 1], ["background", "tumour"], {255: "tumour"}, LabelMap({}))
        {0: 'background', 1: 'tumour'}
    """
    values = sorted(values)
    is_binary = len(classes) == 2 and len(set(values) - {0}) == 1
    names = {}
    for value in values:
        name = label_map.listed(spelled(value)) or (BACKGROUND if value == 0 else None)
        name = name or (classes[1] if is_binary else names_of_true.get(value))
        name = name or label_map.new_name(spelled(value))
        if name in classes or label_map.listed(spelled(value)) or name.casefold() in (BACKGROUND, IGNORE):
            names[value] = BACKGROUND if name.casefold() in (BACKGROUND, IGNORE) else name
    return names


def read_mask_folder(folder: Path, options: FileOptions) -> Cell:
    """Score each predicted mask against the true one of its name, at their own size."""
    true_folder = _true_folder(folder, options)
    pairs = _pairs(folder, true_folder, options)
    true_values = [_values_in(_read(true_file)) for _, true_file in pairs.values()]
    predicted_values = {value for file, _ in pairs.values() if file for value in _values_in(_read(file))}

    label_map = LabelMap(options.map_labels or {})
    true_names = _names_of_true_values(true_values, predicted_values, label_map)
    classes = _classes(true_names.values())
    predicted_names = names_of_predicted_values({0, *predicted_values}, classes, true_names, label_map)
    classes = _classes([*classes, *predicted_names.values()])
    strangers = sorted(predicted_values - predicted_names.keys())
    if strangers or not 2 <= len(classes) <= MOST_CLASSES + 1:
        raise InputError(
            f"The masks of {folder} have the values {listing(map(spelled, sorted(predicted_values)))}. "
            f"In {true_folder}, {describe_values(true_names)}. Say what each value is, as in: "
            "--map-labels 1=liver,2=tumour"
        )
    note(f"True masks: {describe_values(true_names)}. Predicted: {describe_values(predicted_names)}.")

    pixels, sums, are_all_equal = [], [], True
    with progress("Scoring masks", len(pairs)) as advance:
        for predicted_file, true_file in pairs.values():
            mask = _as_classes(_read(true_file), true_names, classes)
            predicted = np.zeros_like(mask)
            if predicted_file:
                predicted = _as_classes(_read(predicted_file), predicted_names, classes)
                _check_same_size(predicted, mask, predicted_file)
            pixels.append(np.bincount(mask[mask != IGNORED], minlength=len(classes)))
            sums.append(predicted_mask_sums(predicted, mask, len(classes)))
            are_all_equal &= np.array_equal(predicted, mask)
            advance(1)
    if are_all_equal:
        _refuse_copies([file for file, _ in pairs.values() if file], folder)
    say_if_patients_are_unknown({}, "Give a table with a `patient` column: --metadata TABLE")
    slot, ids = ModelRecord(name=folder.resolve().name).slot(CLEAN), list(pairs)
    return Cell(slot, classes, ids, ids, np.stack(pixels), np.stack(sums), task=PREDICTED_MASKS)


def _true_folder(folder: Path, options: FileOptions) -> Path:
    options.refuse(
        *("id_column", "label_column", "score_column", "outputs", "group_column", "blank", "ordinal"),
        because=f"{folder} is a folder of masks, and no table. Its patients come from --metadata.",
    )
    if options.labels is None or not options.labels.is_dir():
        raise InputError(
            f"{folder} is not a run folder: it has no manifest.json. If it holds predicted masks, name the "
            "folder of the true ones: --labels DIR"
        )
    if options.labels.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} holds the true masks too. Keep the two apart, and check --labels.")
    return options.labels


def _pairs(folder: Path, true_folder: Path, options: FileOptions) -> dict[str, tuple[Path | None, Path]]:
    """By the true mask's id, the predicted mask's file and the true one's. None is an empty prediction."""
    predicted, true = masks_by_id(folder), masks_by_id(true_folder, apart_from=folder, are_true=True)
    true_id_of = paired_ids(list(predicted), list(true), true_folder)
    orphans = [predicted[name].name for name in predicted if name not in true_id_of]
    if orphans:
        raise InputError(
            f"{true_folder} has no true mask for {len(orphans):,} of the {len(predicted):,} in {folder}: "
            f"{listing(orphans, 3)}. Name both after their image, and check --labels."
        )
    file_of = {true_id: predicted[name] for name, true_id in true_id_of.items()}
    unpredicted = [name for name in true if name not in file_of]
    if unpredicted and options.unpredicted is None:
        raise InputError(
            f"{folder} has no prediction for {len(unpredicted):,} of the {len(true):,} masks in "
            f"{true_folder}: {listing(unpredicted, 3)}. If those images were not tested, give --unpredicted "
            "skip. If the model writes no file where it finds nothing, give --unpredicted empty."
        )
    if unpredicted:
        fate = "are left out" if options.unpredicted == "skip" else "count as predicted to be empty"
        caveat(f"{len(unpredicted):,} of {len(true):,} true masks have no predicted mask, and {fate}.")
    tested = file_of if options.unpredicted == "skip" else true
    return {name: (file_of.get(name), true[name]) for name in sorted(tested)}


def _refuse_copies(flawless: Sequence[Path], folder: Path) -> None:
    """Refuse predictions that all equal the truth, if other files of their folder may be the real ones."""
    others = sorted({folder / path for path in find_images(folder)} - set(flawless))
    if others:
        raise InputError(
            f"The files of {folder} such as {flawless[0].name} all equal the true masks, so they may be "
            f"copies of those. Keep only the predictions there. It also has {listing(others, 3)}."
        )


def _read(file: Path) -> NDArray[np.int32]:
    try:
        return MaskFiles([file], [[file]], checks_images=False).read(0)
    except MaskError as error:
        raise InputError(f"A mask cannot be read: {error}.") from error


def _values_in(mask: NDArray[np.int32]) -> list[int]:
    pixels = mask.ravel()
    begins_a_run = np.append(True, pixels[1:] != pixels[:-1])  # far fewer to sort than all the pixels
    return list(map(int, np.unique(pixels[begins_a_run])))


def _names_of_true_values(
    values_by_mask: Sequence[Sequence[int]], predicted_values: set[int], label_map: LabelMap
) -> dict[int, str]:
    """What each value stands for, under the map. Where every true mask is empty, the predictions tell."""
    are_all_empty = not any(map(any, values_by_mask))
    defaults = name_values([sorted(predicted_values)] if are_all_empty else values_by_mask)
    known = {*map(spelled, {*defaults, *predicted_values}), *defaults.values()}
    label_map.check_names("mask value", sorted(known))
    names = {}
    for value, default in defaults.items():
        name = label_map.listed(spelled(value)) or label_map.listed(default)
        name = name or (default if default in (BACKGROUND, IGNORE) else label_map.new_name(default))
        names[value] = name.casefold() if name.casefold() in (BACKGROUND, IGNORE) else name
    return names


def _classes(names: Iterable[str]) -> tuple[str, ...]:
    """The background, and then each other class once."""
    return tuple(name for name in dict.fromkeys([BACKGROUND, *names]) if name != IGNORE)


def _as_classes(
    mask: NDArray[np.int32], names: Mapping[int, str], classes: Sequence[str]
) -> NDArray[np.uint8]:
    """Each pixel's index among the classes, or `IGNORED`."""
    indices = np.full(mask.shape, IGNORED, np.uint8)
    for value, name in names.items():
        if name != IGNORE:
            indices[mask == value] = classes.index(name)
    return indices


def _check_same_size(predicted: NDArray[np.uint8], mask: NDArray[np.uint8], file: Path) -> None:
    if predicted.shape != mask.shape:
        sizes = [f"{width}×{height}" for height, width in (predicted.shape, mask.shape)]
        turned = ", so it may be transposed" if predicted.shape == mask.shape[::-1] else ""
        raise InputError(
            f"{file} is {sizes[0]}, and its true mask {sizes[1]}{turned}. Save each prediction at the size "
            "of its true mask."
        )
