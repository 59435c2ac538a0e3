"""Fits a source's masks once, into a memory map, and settles which class each of their values is."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import match_class, sorted_classes
from robustbench_med.core.console import note, progress
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.storage import Record, atomic_write, cache_dir, digest
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.limits import check_disk
from robustbench_med.data.masks.files import COLOUR, MaskError, MaskFiles
from robustbench_med.data.source import MaskStore, Source
from robustbench_med.data.spec import Reading
from robustbench_med.metrics.mask_sums import BACKGROUND, IGNORED

FOREGROUND, IGNORE = "foreground", "ignore"
MOST_CLASSES = 64
_REVISION = 1  # raise it when a change moves any pixel of a mask


class _Index(Record):
    """What is known of the cached masks. A mask's pixels are places in its own `values`."""

    stamp: str
    values: list[list[int]]
    counts: list[list[int]]  # of the fitted mask's pixels of each
    digests: list[str]  # of the masks before the fit
    problems: dict[int, str]  # by row


@dataclass(frozen=True)
class Masks:
    """A dataset's masks at the protocol size."""

    classes: tuple[str, ...]  # the background first
    counts: NDArray[np.int64]  # N×C pixels
    digests: Sequence[str]  # equal for masks with the same classes in the same places, at any size
    problems: Mapping[int, str]  # why a row has no mask
    places: NDArray[np.uint8]  # N×H×W, mapped from the cache
    class_of_place: NDArray[np.uint8]  # N×256
    files: Sequence[Sequence[Path]] | None

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Their class indices, with `IGNORED` where a pixel counts nowhere."""
        return np.stack([self.class_of_place[row][self.places[row]] for row in rows])


def open_masks(source: Source, fit: Fit, spec: Reading, of_model: Sequence[str] | None) -> Masks:
    """The source's masks. Their classes are those that they hold or, if it names any, the model's."""
    assert source.masks is not None
    if not fit.moves_masks:
        raise InputError(
            "Masks cannot follow a pipeline that runs code of its own before the corruption. Check --fit."
        )
    index, places = _cached(source, source.masks, fit)
    names = dict(source.mask_names) or _names_of_values(index.values)
    if of_model and FOREGROUND not in of_model:  # a lone value may be one of the model's several
        names |= {
            value: _spelled(value)
            for value, name in names.items()
            if name == FOREGROUND and _spelled(value) in of_model
        }
    names = _mapped(names, spec)
    found = [
        name
        for name in dict.fromkeys(names[value] for value in sorted(names))
        if name not in (BACKGROUND, IGNORE)
    ]
    if len(index.problems) == len(source.ids):
        raise InputError(
            f"No image of {source.name} has a mask that can be used: {listing(index.problems.values(), 3)}. "
            f"Name them "
            "as their images, in masks/, or ID_mask beside them. Or name their folder: --masks DIR"
        )
    if not (found or (of_model and len(names) == 1)) or len(found) > MOST_CLASSES:
        taken = listing((f"{_spelled(value)} is {name}" for value, name in sorted(names.items())), 8)
        raise InputError(
            f"The masks of {source.name} have {len(found)} classes beside the background ({taken}); 1 to "
            f"{MOST_CLASSES} are read. "
            "Check --masks and --map-labels."
        )
    note(
        f"Mask values: "
        f"{listing((f'{_spelled(value)} is {name}' for value, name in sorted(names.items())), 20)}."
    )
    classes = (BACKGROUND, *(found if of_model is None else _classes_of_model(found, of_model, source.name)))
    class_of_place = np.full((len(source.ids), 256), IGNORED, np.uint8)
    counts, digests = np.zeros((len(source.ids), 256), np.int64), []
    for row, values in enumerate(index.values):
        own = [IGNORED if names[each] == IGNORE else match_class(names[each], classes) for each in values]
        class_of_place[row, : len(own)] = own
        np.add.at(counts[row], own, index.counts[row])
        digests.append(digest(index.digests[row], [names[each] for each in values]))
    counts = counts[:, : len(classes)].copy()
    blank = {
        row: f"{source.ids[row]} has a mask that is all ignored"
        for row in map(int, np.flatnonzero(~counts.any(axis=1)))
    }
    if lost := [source.ids[row] for row, own in enumerate(index.counts) if 0 in own]:
        caveat(
            f"The fit cuts a class out of {len(lost):,} masks, which then count as without it.",
            f"They are {listing(lost, 3)}.",
        )
    files = source.masks.candidates if isinstance(source.masks, MaskFiles) else None
    return Masks(classes, counts, digests, blank | index.problems, places, class_of_place, files)


def _classes_of_model(found: Sequence[str], of_model: Sequence[str], name: str) -> tuple[str, ...]:
    others = sorted_classes(each for each in of_model if each.casefold() != BACKGROUND)
    if len(others) == len(of_model):
        raise InputError(
            f"One of a segmenter's classes is called {BACKGROUND}, as in: --classes {BACKGROUND},lesion"
        )
    if strangers := [each for each in found if each.casefold() not in map(str.casefold, others)]:
        raise InputError(
            f"Class mismatch: the masks of {name} have {listing(strangers)}, but the model has "
            f"{listing(others)}. "
            f"Rename them, as in: --map-labels {strangers[0]}={others[0] if len(others) == 1 else 'NAME'}"
        )
    return others


def _spelled(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def _names_of_values(by_mask: Sequence[Sequence[int]]) -> dict[int, str]:
    """0 is the background. One other value is the foreground; of several, each is a class.

    Beside class indices, 255 is ignored. Masks of 0 and 1 among masks of 0 and 255 are all of one class.
    """
    values = set().union(*by_mask) - {0}
    if len(values) == 1 or (values == {1, 255} and not any({1, 255} <= set(own) for own in by_mask)):
        return {0: BACKGROUND} | dict.fromkeys(values, FOREGROUND)
    names = {0: BACKGROUND} | {value: _spelled(value) for value in values}
    if 255 in values and max(values - {255}) <= MOST_CLASSES // 2:
        names |= {255: IGNORE} | ({1: FOREGROUND} if values == {1, 255} else {})
    return names


def _mapped(names: dict[int, str], spec: Reading) -> dict[int, str]:
    """Under --map-labels, or else the map of the model's training. It takes values or their names."""
    given = spec.map_labels or (spec.trained.map_labels if spec.trained else None) or {}
    renames = {
        old.casefold(): new.casefold() if new.casefold() in (BACKGROUND, IGNORE) else new
        for old, new in given.items()
    }
    known = {*map(_spelled, names), *names.values()}
    if spec.map_labels and (strangers := sorted(renames.keys() - {*known, "*"})):
        raise unknown(
            "mask value",
            strangers[0],
            known,
            f"Choose from {listing(sorted_classes(known), 20)}: --map-labels OLD=NEW",
        )
    return {
        value: renames.get(_spelled(value))
        or renames.get(name)
        or (name if name in (BACKGROUND, IGNORE) else renames.get("*", name))
        for value, name in names.items()
    }


def _cached(source: Source, store: MaskStore, fit: Fit) -> tuple[_Index, NDArray[np.uint8]]:
    assert fit.shape is not None
    folder = cache_dir() / "masks" / digest(source.location, fit.key, fit.shape)
    folder.mkdir(parents=True, exist_ok=True)
    stamp, shape = digest(_REVISION, store.stamp()), (len(source.ids), *fit.shape)
    with filelock.FileLock(folder / "lock"):
        with suppress(OSError, ValueError):
            if (
                index := _Index.model_validate(json.loads((folder / "index.json").read_bytes()))
            ).stamp == stamp:
                return index, np.memmap(folder / "places.u8", np.uint8, "r", shape=shape)
        return _build(folder, stamp, store, fit, shape), np.memmap(
            folder / "places.u8", np.uint8, "r", shape=shape
        )


def _build(folder: Path, stamp: str, store: MaskStore, fit: Fit, shape: tuple[int, ...]) -> _Index:
    """The index vouches for the pixels, so it goes first and comes back last."""
    (folder / "index.json").unlink(missing_ok=True)
    check_disk(folder, math.prod(shape))
    index = _Index(stamp=stamp, values=[], counts=[], digests=[], problems={})
    with atomic_write(folder / "places.u8") as file, progress("Reading masks", shape[0]) as advance:
        for row in range(shape[0]):
            try:
                values, places = _places(store.read(row))
                fitted = _fitted(places, len(values), fit)
            except MaskError as error:
                index.problems[row] = str(error)
                values, places = [], (fitted := np.full(shape[1:], IGNORED, np.uint8))
            index.values.append(values)
            index.counts.append(np.bincount(fitted.ravel(), minlength=256)[: len(values)].tolist())
            index.digests.append(hashlib.sha256(places.tobytes()).hexdigest()[:16] if values else "")
            file.write(fitted.tobytes())
            advance(1)
    with atomic_write(folder / "index.json") as file:
        file.write(index.model_dump_json().encode())
    return index


def _places(mask: NDArray[np.int32]) -> tuple[list[int], NDArray[np.uint8]]:
    """A mask's distinct values, and each pixel's place among them."""
    flat = mask.ravel()
    values = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
    if len(values) > MOST_CLASSES + 2:
        raise MaskError(f"a mask has {len(values):,} different values, and so is no map of classes")
    return values.tolist(), values.searchsorted(mask).astype(np.uint8)


def _fitted(places: NDArray[np.uint8], count: int, fit: Fit) -> NDArray[np.uint8]:
    """Each value's area goes through the image's fit, and a pixel gets the strongest.

    An area that is too small for that keeps one pixel, so that to miss it is a miss. Padding is ignored.
    """
    flags = [
        *(places == each for each in range(count)),
        np.zeros_like(places, bool),
        np.ones_like(places, bool),
    ]
    *areas, black, white = (fit(Image.fromarray(each * np.uint8(255)))[0].astype(np.int16) for each in flags)
    inside = white - black > 127
    fitted = np.where(inside, np.argmax(areas, axis=0), IGNORED).astype(np.uint8)
    for place, area in enumerate(areas):
        if not (fitted == place).any() and (area * inside).any():
            fitted.flat[(area * inside).argmax()] = place
    return fitted
