"""MedMNIST .npz files, read as a stream so that no array is ever whole in memory."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.errors import InputError
from robustbench_med.data.images.decode import PixelRules
from robustbench_med.data.images.files import Decoded, decode_array, file_stamp
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.layouts import medmnist_catalog
from robustbench_med.data.limits import check_count
from robustbench_med.data.source import Source
from robustbench_med.data.spec import MAX_SIZE, DataSpec
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL
from robustbench_med.tasks.multi_label import joined_label


def read(spec: DataSpec) -> Source | None:
    """An .npz file in MedMNIST's layout, or the name of an official one, which is downloaded."""
    path = Path(spec.location).resolve()
    if not path.exists() and spec.location.lower() in medmnist_catalog.checksums():
        location = spec.location.lower()
        path = medmnist_catalog.download(location)
    elif not path.exists() and re.fullmatch(r"\w+mnist3d(_\d+)?", spec.location.lower()):
        raise InputError(f"{spec.location} is 3-D. Only 2-D images are read.")
    elif path.is_file() and path.suffix.lower() == ".npz":
        location = str(path)
    else:
        return None

    with _archive(path) as archive:
        parts = [part for part in ("train", "val", "test") if f"{part}_images.npy" in archive.namelist()]
        if not parts:
            raise InputError(f"{path} has no train_images, val_images or test_images array.")
        labels = {part: _labels(archive, part, path) for part in parts}
        shapes = set()
        for part in parts:
            with archive.open(f"{part}_images.npy") as file:
                count, *shape = _image_shape(file, path)
            if count != len(labels[part]):
                raise InputError(f"{path} has {count:,} {part} images but {len(labels[part]):,} labels.")
            shapes.add(tuple(shape))
    if len(shapes) > 1:
        raise InputError(f"{path} has images of different shapes in its splits: {sorted(shapes)}.")

    if len({each.shape[1:] for each in labels.values()}) > 1:
        raise InputError(f"{path} has labels of different shapes in its splits.")
    numbers = np.concatenate(list(labels.values()))
    highest = int(numbers.max()) if numbers.ndim == 1 else numbers.shape[1] - 1
    entry = medmnist_catalog.identify(path.stem, [len(part) for part in labels.values()], highest)
    names = entry.classes if entry else None
    if numbers.ndim == 1:
        texts = [names[number] if names else str(number) for number in numbers]
    else:
        names = (
            names if names and len(names) == numbers.shape[1] else tuple(map(str, range(numbers.shape[1])))
        )
        texts = [joined_label(zip(names, row, strict=True)) for row in numbers.tolist()]
        if spec.task != "multi-label" and (numbers.sum(axis=1) == 1).all():
            raise InputError(
                f"{path} has one-hot labels. Save class indices or, if they are findings, pass --task "
                f"multi-label."
            )
    return Source(
        name=entry.name if entry else path.stem,
        location=location,
        ids=[f"{part}/{index:06d}" for part in parts for index in range(len(labels[part]))],
        labels=texts,
        task=DEFAULT_TASK if numbers.ndim == 1 else MULTI_LABEL,
        images=_Arrays(path, {part: len(labels[part]) for part in parts}, shapes.pop()),
        classes=names,
        official=medmnist_catalog.official_name(path) if entry else None,
        ordinal=bool(entry and entry.ordinal),
        splits=[part for part in parts for _ in labels[part]],
    )


@dataclass(frozen=True)
class _Arrays:
    path: Path
    counts: dict[str, int]
    shape: tuple[int, ...]  # H×W or H×W×3

    @property
    def stored_size(self) -> int:
        return min(self.shape[:2])

    @property
    def channels(self) -> int:
        return 1 if len(self.shape) == 2 else 3

    def stamp(self) -> str:
        return file_stamp(self.path)

    def can_read(self, row: int, rules: PixelRules) -> bool:
        return True

    def decode(self, fit: Fit, rules: PixelRules) -> Iterator[Decoded]:
        with _archive(self.path) as archive:
            for part, count in self.counts.items():
                with archive.open(f"{part}_images.npy") as file:
                    _image_shape(file, self.path)
                    for _ in range(count):
                        data = file.read(math.prod(self.shape))
                        yield decode_array(np.frombuffer(data, np.uint8).reshape(self.shape), fit)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged or not in MedMNIST's layout: {error}.") from error


def _labels(archive: zipfile.ZipFile, part: str, path: Path) -> NDArray[np.int64]:
    with archive.open(f"{part}_labels.npy") as file:
        shape = _header(file)[0]
        if not shape or (len(shape) > 2 and math.prod(shape) != shape[0]):
            raise InputError(
                f"{path}: {part}_labels is {shape}. It needs a class, or a row of findings, for each image."
            )
        check_count(shape[0], path)
        file.seek(0)
        labels = np.lib.format.read_array(file)
    if labels.size > len(labels):
        if not np.isin(labels, [-1, 0, 1]).all():
            raise InputError(f"{path}: {part}_labels must hold 1, 0 or -1 for each finding.")
        return labels.astype(np.int64)
    if labels.dtype.kind not in "biuf" or not labels.size or (labels % 1 != 0).any() or labels.min() < 0:
        raise InputError(f"{path}: {part}_labels must hold class indices, counted from 0.")
    return labels.astype(np.int64).ravel()


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """An .npy file's shape, order and type. It leaves the file at the first value."""
    major, _ = np.lib.format.read_magic(file)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)


def _image_shape(file: IO[bytes], path: Path) -> tuple[int, ...]:
    shape, column_major, dtype = _header(file)
    if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)):
        raise InputError(
            f"{path} holds arrays of shape {shape}. Only 2-D images, N×H×W or N×H×W×3, are read."
        )
    if dtype != np.uint8 or column_major:
        raise InputError(
            f"{path}: save the images as numpy.ascontiguousarray(images, dtype='uint8'), 0 to 255."
        )
    if max(shape[1:3]) > MAX_SIZE:
        raise InputError(f"{path} holds images of {shape[1]}×{shape[2]}; the limit is {MAX_SIZE} a side.")
    return shape[:3] if shape[3:] == (1,) else shape
