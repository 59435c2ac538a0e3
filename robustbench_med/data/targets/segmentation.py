"""Reads masks, in which each pixel has a class."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import sorted_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.tables import in_first_tier
from robustbench_med.data.classes import ModelClasses
from robustbench_med.data.images.files import find_images
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.masks.files import MISSING, WRONG_SIZE, MaskFiles, is_mask, masks_by_name
from robustbench_med.data.masks.fitted import FittedMasks, fitted_masks
from robustbench_med.data.masks.values import (
    FOREGROUND,
    IGNORE,
    MOST_CLASSES,
    describe_values,
    name_values,
    spelled,
)
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables.columns import LABEL_TIERS
from robustbench_med.data.targets.label_map import LabelMap
from robustbench_med.data.targets.reader import Encoded, LabelTable, TargetReader
from robustbench_med.metrics.mask_sums import BACKGROUND
from robustbench_med.tasks import SEGMENTATION

if TYPE_CHECKING:
    from robustbench_med.data.dataset import Dataset

_MASK_COLUMN = re.compile(r"(mask|segmentation)s?(_?(path|file|filename|name))?")
_NO_CLASS = (BACKGROUND, IGNORE)


class MaskReader(TargetReader):
    """A target counts the pixels of each class. The masks themselves are in `Encoded.masks`."""

    task = SEGMENTATION
    labels_are_targets = False

    def label_column(self, table: LabelTable, path: Path, spec: Reading) -> str | None:
        if spec.label_column:
            return super().label_column(table, path, spec)
        candidates = in_first_tier(table.rows.columns, LABEL_TIERS)
        return candidates[0] if len(candidates) == 1 else None

    def mask_column(self, table: LabelTable, spec: Reading) -> str | None:
        return None if spec.masks else next(filter(_MASK_COLUMN.fullmatch, table.rows.columns), None)

    def may_be_image(self, path: str) -> bool:
        return not is_mask(path)

    def relabel(self, source: Source, spec: Reading, of_model: ModelClasses | None) -> Source:
        """The source with masks. --map-labels is for their values, and so waits for `encode`."""
        masks = source.masks or _find_masks(source, spec)
        self._refuse_grades(spec)
        return replace(source, task=self.task, masks=masks)

    def encode(self, source: Source, fit: Fit, spec: Reading, of_model: ModelClasses | None) -> Encoded:
        """The classes are those that the masks hold or, if it names any, the model's."""
        assert source.masks is not None
        fitted = fitted_masks(source.masks, len(source.ids), source.location, fit)
        names = _names_of_values(source, fitted, LabelMap.of(spec), of_model)
        if len(fitted.problems) == len(source.ids):
            raise InputError(
                f"No image of {source.name} has a mask that can be used: "
                f"{listing(fitted.problems.values(), 3)}. Name them as their images, in masks/, or "
                "ID_mask beside them. Or name their folder: --masks DIR"
            )
        masks = fitted.as_classes(names, (BACKGROUND, *_foreground_classes(names, of_model, source.name)))
        cut = [image for image, mask in zip(source.ids, fitted.facts, strict=True) if 0 in mask.counts]
        if cut:
            caveat(
                f"The fit cuts a class out of {len(cut):,} masks, which then count as without it.",
                f"They are {listing(cut, 3)}.",
            )
        all_ignored = {
            row: f"{source.ids[row]} has a mask that is all ignored"
            for row, counts in enumerate(masks.counts)
            if not counts.any()
        }
        if isinstance(source.masks, MaskFiles):
            masks = replace(masks, files=source.masks.candidates)
        return Encoded(masks.classes, masks.counts, masks=masks, problems=all_ignored | fitted.problems)

    def target_keys(self, data: "Dataset") -> Sequence[str]:
        assert data.masks is not None
        return data.masks.digests

    def audit(self, data: "Dataset") -> dict[str, list[str]]:
        skipped, foreground_pixels = data.record.skipped, data.labels[:, 1:].sum(axis=1)
        return {
            "missing_masks": [image for image, reason in skipped.items() if MISSING in reason],
            "wrongly_sized_masks": [image for image, reason in skipped.items() if WRONG_SIZE in reason],
            "empty_masks": [data.ids[row] for row in data.rows("all") if not foreground_pixels[row]],
        }

    def as_columns(self, data: "Dataset", write_path: Callable[[Path], str]) -> dict[str, list[str]]:
        if data.masks is None or data.masks.files is None:
            return {}
        return {"mask": [write_path(files[0]) if files else "" for files in data.masks.files]}


def _find_masks(source: Source, spec: Reading) -> MaskFiles:
    """Any image below --masks may be a mask. Without that, only those of the data that are named as masks."""
    images = source.files
    if images is None:
        raise InputError(f"{source.name} has no image files to find masks for. Leave out --task.")
    if spec.masks:
        root = Path(spec.masks).resolve()
        if not root.is_dir():
            raise InputError(f"{spec.masks} is not a folder. Check --masks.")
        paths = find_images(root)
    else:
        location = Path(source.location)
        root = location if location.is_dir() else location.parent
        paths = filter(is_mask, find_images(root))
    are_images = set(images)
    others = [path for path in paths if root / path not in are_images]
    return MaskFiles(images, masks_by_name(images, root, others, only_near=not spec.masks))


def _names_of_values(
    source: Source, fitted: FittedMasks, label_map: LabelMap, of_model: ModelClasses | None
) -> dict[int, str]:
    """What each value stands for, under the map. The map may list a value, or its default name."""
    names = dict(source.mask_names) or name_values(fitted.values_by_mask)
    if of_model and FOREGROUND not in of_model.classes:  # a lone value may be one of the model's several
        for value, name in names.items():
            if name == FOREGROUND and spelled(value) in of_model.classes:
                names[value] = spelled(value)
    label_map.check_names("mask value", sorted_classes({*map(spelled, names), *names.values()}))
    mapped = {}
    for value, name in names.items():
        new_name = label_map.listed(spelled(value)) or label_map.listed(name)
        new_name = new_name or (name if name in _NO_CLASS else label_map.new_name(name))
        mapped[value] = new_name.casefold() if new_name.casefold() in _NO_CLASS else new_name
    return mapped


def _foreground_classes(
    names: dict[int, str], of_model: ModelClasses | None, data_name: str
) -> Sequence[str]:
    """The classes beside the background: the model's, or else the masks' in the order of their values."""
    found = list(dict.fromkeys(name for _, name in sorted(names.items()) if name not in _NO_CLASS))
    are_all_empty = len(names) == 1  # which a model can still be tested on
    if not (found or (of_model and are_all_empty)) or len(found) > MOST_CLASSES:
        raise InputError(
            f"The masks of {data_name} have {len(found)} classes beside the background "
            f"({describe_values(names, 8)}); 1 to {MOST_CLASSES} are read. Check --masks and --map-labels."
        )
    note(f"Mask values: {describe_values(names)}.")
    if of_model is None:
        return found
    classes = sorted_classes(name for name in of_model.classes if name.casefold() != BACKGROUND)
    strangers = [name for name in found if name.casefold() not in map(str.casefold, classes)]
    if strangers:
        raise InputError(
            f"Class mismatch: the masks of {data_name} have {listing(strangers)}, but the model has "
            f"{listing(classes)}. Rename them, as in: "
            f"--map-labels {strangers[0]}={classes[0] if len(classes) == 1 else 'NAME'}"
        )
    return classes
