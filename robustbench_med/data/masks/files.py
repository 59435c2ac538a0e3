"""Finds the mask file of each image, and reads its values."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from robustbench_med.core.errors import listing
from robustbench_med.core.storage import digest
from robustbench_med.data.images.decode import PixelRules, open_picture
from robustbench_med.data.images.files import file_stamp, find_images
from robustbench_med.data.limits import check_pixels
from robustbench_med.data.spec import DataSpec
from robustbench_med.data.tables.image_lookup import without_suffix

COLOUR = 1 << 24  # a colour's value is this plus 0xRRGGBB
MISSING, WRONG_SIZE = "has no mask", "has a mask of another size"
_ENDING = re.compile(r"[-_ ](mask|segmentation|seg|gt)([-_ ]?\d+)?$", re.IGNORECASE)
_FOLDER = re.compile(
    r"(^|[-_ ])(masks?|segmentations?|ground[-_ ]?truths?)$|^(labels|annotations|gt|segmentationclass)$",
    re.IGNORECASE,
)
_OF_MASKS = re.compile("mask|segment|truth|label|annot|^gt$", re.IGNORECASE)
_MOST_CRISP_VALUES = 32  # a mask of black, white and more greys than this has a soft edge


class MaskError(ValueError):
    """Why an image cannot be used with its mask."""


def is_mask(path: str) -> bool:
    """Whether a file's name, or that of a folder above it, says that it is a mask."""
    *folders, name = without_suffix(path).split("/")
    return bool(_ENDING.search(name) or any(map(_FOLDER.search, folders)))


@dataclass(frozen=True)
class MaskFiles:
    """A `MaskStore`: for each image, the files that may be its mask."""

    images: Sequence[Path]
    candidates: Sequence[Sequence[Path]]

    @classmethod
    def by_name(cls, images: Sequence[Path], root: Path, spec: DataSpec) -> "MaskFiles":
        """Those below --masks or `root` that have their image's name, and the most of its folders."""
        top, own, by_stem = Path(spec.masks).resolve() if spec.masks else root, set(images), defaultdict(list)
        for path in find_images(top):
            if (spec.masks or is_mask(path)) and (file := top / path) not in own:
                stem = without_suffix(file.name)
                for key in {stem.casefold(), _ENDING.sub("", stem).casefold()}:
                    by_stem[key].append(file)
        candidates = []
        for image in images:
            found = by_stem[without_suffix(image.name).casefold()]
            found = [each for each in found if spec.masks or _is_near(each, image, top)]
            shared = [_shared_folders(each, image) for each in found]
            candidates.append(
                [each for each, count in zip(found, shared, strict=True) if count == max(shared)]
            )
        owners = defaultdict(list)  # of images with one name, only the nearest has a mask
        for row, found in enumerate(candidates):
            for file in found:
                owners[file].append((_shared_folders(file, images[row]), row))
        nearest = {
            file: [row for count, row in rows if count == max(rows)[0]] for file, rows in owners.items()
        }
        return cls(
            images,
            [[each for each in found if nearest[each] == [row]] for row, found in enumerate(candidates)],
        )

    def stamp(self) -> str:
        return digest(
            [
                [file_stamp(each) for each in (image, *own)]
                for image, own in zip(self.images, self.candidates, strict=True)
            ]
        )

    def read(self, row: int) -> NDArray[np.int32]:
        image, found = self.images[row], [each for each in self.candidates[row] if each.is_file()]
        if len(found) != 1:
            raise MaskError(
                f"{image} has several masks: {listing(found, 3)}" if found else f"{image} {MISSING}"
            )
        try:
            values, size = _values(found[0]), _size(image)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise MaskError(f"{image} with its mask {found[0].name}: {error}") from error
        if values.shape[::-1] != size:
            raise MaskError(
                f"{image} {WRONG_SIZE}: {values.shape[1]}×{values.shape[0]}, not {size[0]}×{size[1]}"
            )
        if (turn := _turn(image)) > 1 and _turn(found[0]) != turn and (turn <= 4 or size[0] == size[1]):
            raise MaskError(
                f"{image} is turned by its EXIF data, and its mask may or may not be; save both upright"
            )
        return values


def _common_depth(first: Path, second: Path) -> int:
    """Count the leading parts that two paths have in common."""
    pairs = zip(first.parts, second.parts, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _shared_folders(mask: Path, image: Path) -> int:
    """Count the folders that hold both files, and the names in common after their paths part."""
    ours, theirs = mask.parent.parts, image.parent.parts
    above = _common_depth(mask.parent, image.parent)
    return above + len({*ours[above:]} & {*theirs[above:]})


def _is_near(mask: Path, image: Path, root: Path) -> bool:
    """Whether each of a mask's folders is one for masks, or one of the image's, and so not another site's."""
    own = image.parent.parts[_common_depth(root, image.parent) :]
    return all(_OF_MASKS.search(each) or each in own for each in mask.parent.relative_to(root).parts)


def _turn(path: Path) -> int:
    """A file's EXIF orientation. 1 is none, and those above 4 exchange the sides."""
    with suppress(UnidentifiedImageError), Image.open(path) as file:
        return int(file.getexif().get(ExifTags.Base.Orientation) or 1)
    return 1


def _size(path: Path) -> tuple[int, int]:
    """An image's width and height as it is shown. Only DICOM must be decoded for that."""
    try:
        with Image.open(path) as file:
            return (file.height, file.width) if _turn(path) > 4 else file.size
    except UnidentifiedImageError:
        return open_picture(path.read_bytes(), PixelRules()).image.size


def _values(path: Path) -> NDArray[np.int32]:
    """A palette's indices, grey values or colours. A JPEG or a soft edge is cut at half, into 0 and 255."""
    with Image.open(path) as file:
        check_pixels(*file.size)
        is_lossy, image = file.format in ("JPEG", "MPO"), ImageOps.exif_transpose(file)
    if image.mode in ("LA", "RGBA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    if image.mode == "P" and (image.getpalette() or [])[:6] == [255, 255, 255, 0, 0, 0]:
        raise ValueError("its palette has white for 0, so either may be the background; save it as grey")
    if image.mode == "P" or image.mode.startswith("I"):
        return np.asarray(image, np.int32)
    if image.mode == "F":
        raise ValueError("it holds fractions, not classes")
    colours = np.asarray(image if image.mode == "L" else image.convert("RGB"), np.int32).reshape(
        *image.size[::-1], -1
    )
    grey, is_grey = colours.max(axis=2), np.ptp(colours, axis=2).max() <= (40 if is_lossy else 0)
    if is_lossy and not is_grey:
        raise ValueError("a JPEG does not keep a mask's colours; save it as PNG")
    if not is_grey:
        return np.where(grey, COLOUR + colours @ np.array([1 << 16, 1 << 8, 1], np.int32), 0)
    if is_lossy or (grey.max() > 191 and np.count_nonzero(np.bincount(grey.ravel())) > _MOST_CRISP_VALUES):
        return _cut_at_half(grey)
    return np.asarray(grey)


def _cut_at_half(grey: NDArray[np.int32]) -> NDArray[np.int32]:
    from scipy.ndimage import binary_erosion

    if 0 < grey.max() < 128 or binary_erosion((grey > 63) & (grey < 192), np.ones((7, 7))).any():
        raise ValueError(
            "it is neither black and white nor a map of classes; save one value per class, as PNG"
        )
    return np.where(grey > 127, 255, 0).astype(np.int32)
