"""Draws masks from the polygons and run lengths of COCO's annotations."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustbench_med.core.storage import digest
from robustbench_med.data.images.files import file_stamp
from robustbench_med.data.limits import check_pixels
from robustbench_med.data.masks.files import MaskError, mismatch


class Annotated(NamedTuple):
    """An image, as a COCO file describes it."""

    file: Path
    height: int
    width: int
    objects: list[tuple[int, Any]]  # each one's value in the mask, and its `segmentation`


@dataclass(frozen=True)
class CocoMasks:
    """A `MaskStore` of annotations. Where objects overlap, the smaller lies on top, as a cup on its disc."""

    images: Sequence[Annotated]

    def stamp(self) -> str:
        return digest([(file_stamp(file), *annotations) for file, *annotations in self.images])

    def read(self, row: int) -> NDArray[np.int32]:
        file, height, width, objects = self.images[row]
        try:
            check_pixels(width, height)
            problem = mismatch(file, (height, width))
            areas = [] if problem else [(value, _area(outline, height, width)) for value, outline in objects]
        except (
            OSError,
            ValueError,
            TypeError,
            KeyError,
            OverflowError,
            Image.DecompressionBombError,
        ) as error:
            raise MaskError(f"{file} with its annotations: {error}") from error
        if problem:
            raise MaskError(f"{file} {problem}")
        mask = np.zeros((height, width), np.int32)
        for value, area in sorted(areas, key=lambda drawn: (-drawn[1].sum(), drawn[0])):
            mask[area] = value
        return mask


def _area(segmentation: Any, height: int, width: int) -> NDArray[np.bool_]:
    """One object's H×W pixels. Its form is checked first, since pycocotools trusts it."""
    from pycocotools import mask as coco

    if not segmentation:
        raise ValueError("an object has a box at most, and no outline")
    if isinstance(segmentation, list):
        polygons = [np.array(polygon, float) for polygon in segmentation]
        for polygon in polygons:
            if polygon.ndim != 1 or len(polygon) < 6 or len(polygon) % 2:
                raise ValueError("a polygon is not a list of x and y for three points or more")
            if not (np.abs(polygon) <= 2 * max(height, width)).all():
                raise ValueError("a polygon lies far outside the image")
        if all(polygon.max() <= 1 for polygon in polygons):
            raise ValueError("a polygon is in fractions of the image, and not in pixels")
        encoded = coco.merge(coco.frPyObjects([polygon.tolist() for polygon in polygons], height, width))
    else:
        counts = segmentation["counts"]
        is_compressed = isinstance(counts, str)
        if segmentation["size"] != [height, width] or not (is_compressed or sum(counts) == height * width):
            raise ValueError("its run lengths are for an image of another size")
        encoded = segmentation if is_compressed else coco.frPyObjects(segmentation, height, width)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of pycocotools' own use of NumPy
        return np.asarray(coco.decode(encoded), bool)
