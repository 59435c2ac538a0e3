"""Finds the mask file of each image, and checks that the two belong together."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from robustbench_med.core.errors import listing
from robustbench_med.core.storage import digest
from robustbench_med.data.images.decode import open_picture
from robustbench_med.data.images.files import MASK_SUFFIXES, file_stamp
from robustbench_med.data.masks.values import read_values, share_one_palette, unite
from robustbench_med.data.names import NameIndex, stem, without_suffix

MISSING, WRONG_SIZE = "has no mask", "has a mask of another size"
_ENDING = re.compile(r"[-_ ](mask|segmentation|seg|gt)([-_ ]?\d+)?$", re.IGNORECASE)
_FOLDER = re.compile(
    r"(^|[-_ ])(masks?|segmentations?|ground[-_ ]?truths?)$|^(labels|annotations|gt|segmentationclass)$",
    re.IGNORECASE,
)
_OF_MASKS = re.compile("mask|segment|truth|label|annot|^gt$", re.IGNORECASE)


class MaskError(ValueError):
    """Why an image cannot be used with its mask."""


def is_mask(path: str) -> bool:
    """Whether a file's name, or that of a folder above it, says that it is a mask."""
    *folders, name = _without_suffix(path).split("/")
    return bool(_ENDING.search(name) or any(map(_FOLDER.search, folders)))


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(MASK_SUFFIXES) else without_suffix(path)


@dataclass(frozen=True)
class MaskFiles:
    """A `MaskStore` of files.

    Attributes:
        images: each image's file.
        candidates: for each image, the files that may be its mask.
        checks_images: a mask must have its image's size and orientation.
        unites: the user has said that all of an image's candidates are parts of its mask. Otherwise there
            must be one, or one for each lesion, as in `a_mask` and `a_mask_1`.
        doubts: by row, why it cannot be told which masks are that image's.
    """

    images: Sequence[Path]
    candidates: Sequence[Sequence[Path]]
    checks_images: bool = True
    unites: bool = False
    doubts: Mapping[int, str] = field(default_factory=dict)

    def stamp(self) -> str:
        pairs = zip(self.images, self.candidates, strict=True)
        files = [list(map(file_stamp, (image, *masks))) for image, masks in pairs]
        return digest(files, self.unites, sorted(self.doubts.items()))

    def read(self, row: int) -> NDArray[np.int32]:
        image, files = self.images[row], [file for file in self.candidates[row] if file.is_file()]
        if row in self.doubts:
            raise MaskError(f"{image} {self.doubts[row]}")
        if not files:
            raise MaskError(f"{image} {MISSING}")
        parts = [self._read_file(image, file) for file in files]
        if len(parts) == 1:
            return parts[0]
        several = f"{image} has several masks: {listing(files, 3)}"
        if len({part.shape for part in parts}) > 1:
            raise MaskError(f"{several}; their sizes differ")
        if not (self.unites or _are_separate_lesions(files, parts)):
            raise MaskError(f"{several}; a pattern in --masks chooses one, or unites them")
        try:
            return unite(parts)
        except ValueError as error:
            raise MaskError(f"{several}; {error}") from error

    def _read_file(self, image: Path, mask: Path) -> NDArray[np.int32]:
        try:
            values = read_values(mask, by_colour=not self._share_one_palette)
            problem = mismatch(image, values.shape, _orientation(mask)) if self.checks_images else None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise MaskError(f"{image} with its mask {mask.name}: {error}") from error
        if problem:
            raise MaskError(f"{image} {problem}")
        return values

    @cached_property
    def _share_one_palette(self) -> bool:
        return share_one_palette(chain.from_iterable(self.candidates))


def _are_separate_lesions(files: Sequence[Path], masks: Sequence[NDArray[np.int32]]) -> bool:
    """Whether masks are named as `a_mask`, `a_mask_1` and so on, and lie apart, as two readers' would not."""
    first, *further = sorted((_without_suffix(str(file)) for file in files), key=len)
    if not all(re.fullmatch(rf"{re.escape(first)}[-_ ]?\d+", name) for name in further):
        return False
    areas = [mask != 0 for mask in masks]
    return all(
        2 * (one & other).sum() <= min(one.sum(), other.sum()) for one, other in combinations(areas, 2)
    )


def masks_by_name(
    images: Sequence[Path], root: Path, paths: Sequence[str], *, only_near: bool = False
) -> list[list[Path]]:
    """For each image, the masks that have its name, or its name and an ending such as `_mask`.

    Where names repeat, a mask and an image pair only if they share more folders than either does with
    another. A tie between masks gives the image several, and a tie between images gives them none.

    Args:
        images: their files.
        root: the folder that was searched.
        paths: the files below it that may be masks.
        only_near: a mask must lie in folders for masks, or in folders named as the image's.
    """
    index = NameIndex(paths, keys=_names_of_its_image)
    rows_of_mask = defaultdict(list)
    for row, image in enumerate(images):
        masks = [root / path for path in index.with_stem(stem(image.name).casefold())]
        if only_near:
            masks = [mask for mask in masks if _is_near(mask, image, root)]
        for position in _highest([shared_folders(mask, image) for mask in masks]):
            rows_of_mask[masks[position]].append(row)
    candidates: list[list[Path]] = [[] for _ in images]
    for mask, rows in rows_of_mask.items():
        nearest = _highest([shared_folders(mask, images[row]) for row in rows])
        if len(nearest) == 1:
            candidates[rows[nearest[0]]].append(mask)
    return candidates


def _names_of_its_image(mask_name: str) -> set[str]:
    name = _without_suffix(mask_name) if mask_name.lower().endswith(MASK_SUFFIXES) else mask_name
    return {name.casefold(), _ENDING.sub("", name).casefold()}


def _highest(counts: Sequence[int]) -> list[int]:
    """The positions of the highest count."""
    most = max(counts, default=0)
    return [position for position, count in enumerate(counts) if count == most]


def _common_depth(first: Path, second: Path) -> int:
    """Count the leading parts that two paths have in common."""
    depth = 0
    for ours, theirs in zip(first.parts, second.parts, strict=False):
        if ours != theirs:
            break
        depth += 1
    return depth


def shared_folders(mask: Path, image: Path) -> int:
    """Count the folders that hold both files, and the names in common after their paths part."""
    depth = _common_depth(mask.parent, image.parent)
    return depth + len(set(mask.parent.parts[depth:]) & set(image.parent.parts[depth:]))


def _is_near(mask: Path, image: Path, root: Path) -> bool:
    """Whether each of a mask's folders is one for masks, or one of the image's, and so not another site's."""
    image_folders = image.parent.parts[_common_depth(root, image.parent) :]
    mask_folders = mask.parent.relative_to(root).parts
    return all(_OF_MASKS.search(folder) or folder in image_folders for folder in mask_folders)


def mismatch(image: Path, mask_shape: tuple[int, ...], mask_orientation: int = 1) -> str | None:
    """Why a mask of this height, width and EXIF orientation may not lie on its image; None if it does."""
    width, height = _shown_size(image)
    mask_height, mask_width = mask_shape
    if (mask_width, mask_height) != (width, height):
        return f"{WRONG_SIZE}: {mask_width}×{mask_height}, not {width}×{height}"
    orientation = _orientation(image)
    size_shows_the_turn = orientation > 4 and width != height
    if orientation > 1 and mask_orientation != orientation and not size_shows_the_turn:
        return "is turned by its EXIF data, and its mask may or may not be; save both upright"
    return None


def _orientation(path: Path) -> int:
    """A file's EXIF orientation. 1 is upright, and those above 4 exchange the sides."""
    with suppress(UnidentifiedImageError), Image.open(path) as file:
        return int(file.getexif().get(ExifTags.Base.Orientation) or 1)
    return 1


def _shown_size(path: Path) -> tuple[int, int]:
    """An image's width and height as it is shown. Only DICOM must be decoded for that."""
    try:
        with Image.open(path) as file:
            return (file.height, file.width) if _orientation(path) > 4 else file.size
    except UnidentifiedImageError:
        return open_picture(path.read_bytes()).image.size
