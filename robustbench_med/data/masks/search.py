"""Looks for a dataset's masks, and says what else is there when it finds none, or the wrong ones."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.images.files import find_files, find_pictures
from robustbench_med.data.limits import check_pixels
from robustbench_med.data.masks.files import MISSING, MaskFiles, is_mask, masks_by_name
from robustbench_med.data.masks.fitted import TOO_MANY_VALUES, FittedMasks
from robustbench_med.data.masks.patterns import MaskPattern, is_pattern, patterns_for
from robustbench_med.data.masks.values import FOREGROUND, IGNORE
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.metrics.mask_sums import BACKGROUND

_SAMPLE = 50  # files or masks that are looked at, where a few tell enough
_RUN_LENGTHS = re.compile(r"\d+ \d+( \d+ \d+){2,}")  # three runs or more, since a box has four numbers
_VOLUMES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")


def place_of_masks(masks: str | Path, location: str) -> Path:
    """--masks as an absolute path. It starts at the working directory or, failing that, at the data.

    Args:
        masks: a folder or a pattern.
        location: of the data.
    """
    places = [Path(masks).resolve(), (_folder_of(location) / masks).resolve()]
    return next(filter(_holds_anything, places), places[0])


def _folder_of(location: str) -> Path:
    return Path(location) if Path(location).is_dir() else Path(location).parent


def _holds_anything(place: Path) -> bool:
    return bool(MaskPattern(place).files()) if is_pattern(place) else place.is_dir()


def stated_masks(place: Path, images: Sequence[Path], *, are_files: bool = True) -> MaskFiles:
    """The masks that --masks gives these images.

    Args:
        place: a folder or a pattern, as an absolute path.
        images: their files.
        are_files: false if `images` are only ids. Then the masks' sizes are not checked, and if some files in
            a folder are named as masks, the others are taken for images.
    """
    if is_pattern(place):
        pattern = MaskPattern(place)
        if not pattern.files():
            raise InputError(f"No picture fits the pattern {place}. Check --masks.")
        return replace(pattern.masks_of(images), checks_images=are_files)
    if not place.is_dir():
        raise InputError(f"{place} is neither a folder nor a pattern with {{name}}. Check --masks.")
    own_files = set(images)
    paths = [path for path in find_pictures(place) if place / path not in own_files]
    if not are_files:
        paths = list(filter(is_mask, paths)) or paths
    candidates = masks_by_name([place / image for image in images], place, paths)
    return MaskFiles(images, candidates, checks_images=are_files)


def masks_of(source: Source, spec: Reading) -> MaskFiles:
    """The masks of --masks or, without that, the files of the data that are named as masks."""
    images = source.files
    if images is None:
        raise InputError(f"{source.name} has no image files to find masks for. Leave out --task.")
    if spec.masks:
        return stated_masks(place_of_masks(spec.masks, spec.location), images)
    root, own_files = _folder_of(source.location), set(images)
    paths = [path for path in find_pictures(root) if is_mask(path) and root / path not in own_files]
    return MaskFiles(images, masks_by_name(images, root, paths, only_near=True))


def is_black_and_white(file: Path) -> bool:
    """Whether a picture has no more than two values, as a mask has and a scan has not."""
    values = _exact_values(file)
    return values is not None and bool(((values == values.min()) | (values == values.max())).all())


def is_drawn(file: Path) -> bool:
    """Whether a picture is made of flat areas, as a mask of any number of classes is."""
    values = _exact_values(file)
    return values is not None and bool((values[:, 1:] == values[:, :-1]).mean() > 0.8)


def _exact_values(file: Path) -> NDArray[np.int32] | None:
    """A picture's pixels as one number each, with no cut at half; None if it cannot be read."""
    try:
        with Image.open(file) as picture:
            check_pixels(*picture.size)
            return np.asarray(picture if len(picture.getbands()) == 1 else picture.convert("L"), np.int32)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def refuse_run_lengths(columns: Mapping[str, Sequence[str]]) -> None:
    """Refuse a table that holds its masks as run lengths, in one of these columns."""
    for key, cells in columns.items():
        if any(map(_RUN_LENGTHS.fullmatch, cells)):
            raise InputError(
                f"The column '{key}' holds masks as run lengths (such as EncodedPixels), which are not "
                "supported, since a table does not say how they are counted. Save them as PNG files with the "
                "recipe in docs/masks.md, under 'Run lengths'. Then name their folder: --masks DIR"
            )


def no_masks_error(source: Source, problems: Sequence[str]) -> InputError:
    """The error for data without one usable mask. It names the form that the masks seem to be in."""
    start = f"No image of {source.name} has a mask that can be used: {listing(problems, 3)}."
    if all(TOO_MANY_VALUES in problem for problem in problems):
        return InputError(f"{start} If the values number instances: --map-labels '*={FOREGROUND}'")
    if source.files is None or not any(MISSING in problem for problem in problems):
        return InputError(f"{start} Mend those files, or name others: --masks DIR")
    refuse_run_lengths(source.attributes)
    root = _folder_of(source.location)
    for path in find_files(root):
        if path.lower().endswith(_VOLUMES):
            return InputError(f"{start} {path} is a volume, and 3-D is not supported yet. Check --data.")
        if path.lower().endswith(".json") and "coco" in path.lower():
            return InputError(
                f"{start} To read the COCO file, give any table as --metadata: --data {root / path}"
            )
    pictures = [root / path for path in find_pictures(root)]
    patterns = patterns_for(filter(is_drawn, _sample(pictures)), _images_among(source.files))
    if patterns:
        return InputError(
            f"{start} Other files look like masks. Say which are the truth: {_as_options(patterns)}"
        )
    return InputError(
        f"{start} Name them as their images, in masks/, or ID_mask beside them. Or give their folder, or a "
        "pattern such as 'truth/{name}_manual1.gif': --masks DIR|PATTERN"
    )


def check_is_no_field_of_view(source: Source, fitted: FittedMasks, names: Mapping[int, str]) -> None:
    """Refuse masks that are nearly all alike, while black-and-white pictures lie unread beside them.

    Fundus sets have a folder `mask` of the camera's field of view, and the truth under another name.

    Args:
        source: the data.
        fitted: its masks.
        names: what each of their values stands for.
    """
    store, rows = source.masks, list(fitted.shapes)
    if not isinstance(store, MaskFiles) or len(rows) < 2:
        return
    areas = []
    for row in rows[:: 1 + len(rows) // _SAMPLE]:
        values = fitted.facts[row].values
        codes = [code for code, value in enumerate(values) if names[value] not in (BACKGROUND, IGNORE)]
        areas.append(np.isin(fitted.codes[row], codes))
    usual = np.mean(areas, axis=0) >= 0.5
    overlap = np.median([(area & usual).sum() / max(1, (area | usual).sum()) for area in areas])
    if overlap < 0.9:
        return
    root, images = _folder_of(source.location), [store.images[row] for row in rows]
    read = {*images, *(mask for row in rows for mask in store.candidates[row])}
    unread = [root / path for path in find_pictures(root) if root / path not in read]
    others = list(filter(is_black_and_white, _sample(unread)))
    if len(others) < 2:
        return
    taken = [store.candidates[row][0] for row in rows]
    choices = (patterns_for(others, images) or [others[0].parent])[:2]
    choices += (patterns_for(taken, images) or [taken[0].parent])[:1]
    raise InputError(
        f"The masks such as {taken[0]} are nearly identical (IoU {overlap:.2f}), as a camera's field of view "
        f"is. But {os.path.relpath(others[0].parent)} holds black-and-white pictures that are not read, such "
        f"as {others[0].name}, and may be masks too. Say which are the truth: {_as_options(choices)}"
    )


def _sample(files: Sequence[Path]) -> list[Path]:
    """Some of the files, in short stretches, so that an image's neighbours by name are among them."""
    step = max(5, 5 * len(files) // _SAMPLE)
    return [file for start in range(0, len(files), step) for file in files[start : start + 5]]


def _images_among(files: Sequence[Path]) -> list[Path]:
    """The files without those that are named after another, as `1_anno` is after `1`."""
    stems = {file.stem for file in files}
    return [file for file in files if file.stem.rpartition("_")[0] not in stems]


def _as_options(places: Sequence[Path]) -> str:
    return ", or ".join(f"--masks {shlex.quote(os.path.relpath(place))}" for place in places[:3])
