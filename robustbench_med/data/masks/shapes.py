"""Measures where each value lies in a mask. That tells classes from soft edges and from instances."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustbench_med.data.masks.values import LARGEST_INDEX

MANY_ON_SLOPES = 0.25  # a share of the grey pixels
_AREA = 5  # pixels. One grey that fills a square of this side is an area, and no edge


class Shapes(NamedTuple):
    """One mask at its own size. Each list has an entry for each of its values."""

    values: list[int]
    pixels: list[int]
    on_border: list[int]  # of the image
    on_slope: list[int]  # with both a darker and a brighter neighbour
    has_grey_area: bool
    instances: int  # n, if its values are 1 to n and each is one connected piece; else 0


def measure(codes: NDArray[np.uint8], values: list[int]) -> Shapes:
    """The shapes of one mask.

    Args:
        codes: H×W, each pixel's position in `values`.
        values: the mask's distinct values, in rising order.
    """
    from scipy import ndimage

    def count(pixels: NDArray[np.uint8]) -> list[int]:
        return list(map(int, np.bincount(pixels.ravel(), minlength=len(values))))

    on_slope, has_grey_area = [0] * len(values), False
    is_grey = np.array([0 < value < 255 for value in values])
    if is_grey.any():
        is_flat = ndimage.minimum_filter(codes, _AREA) == ndimage.maximum_filter(codes, _AREA)
        has_grey_area = bool(is_grey[codes[is_flat]].any())
    if is_grey.any() and values[-1] > LARGEST_INDEX:  # and else they are class indices, in no order
        is_slope = (ndimage.minimum_filter(codes, 3) < codes) & (codes < ndimage.maximum_filter(codes, 3))
        on_slope = count(codes[is_slope])
    is_numbered = values == list(range(len(values))) and all(
        ndimage.label(codes[box] == number, np.ones((3, 3)))[1] == 1
        for number, box in enumerate(ndimage.find_objects(codes), 1)
    )
    border = np.concatenate([codes[0], codes[-1], codes[1:-1, 0], codes[1:-1, -1]])
    instances = len(values) - 1 if is_numbered else 0
    return Shapes(values, count(codes), count(border), on_slope, has_grey_area, instances)


def total(masks: Iterable[Shapes], of: Literal["pixels", "on_border", "on_slope"]) -> Counter[int]:
    """One of the counts of `Shapes`, summed over masks, by value."""
    sums: Counter[int] = Counter()
    for mask in masks:
        sums.update(dict(zip(mask.values, getattr(mask, of), strict=True)))
    return sums


def edge_share(masks: Collection[Shapes]) -> float:
    """The share of the grey pixels that lie on slopes, as interpolation leaves them.

    It is 0 for masks that cannot be black and white: those with class indices, colours or an area of grey.
    """
    pixels, on_slope = total(masks, "pixels"), total(masks, "on_slope")
    greys = [value for value in pixels if 0 < value < 255]
    is_black_and_white = 0 in pixels and 191 < max(pixels) <= 255 and max(greys, default=0) > LARGEST_INDEX
    if not is_black_and_white or any(mask.has_grey_area for mask in masks):
        return 0
    return sum(on_slope[grey] for grey in greys) / sum(pixels[grey] for grey in greys)


def has_soft_edges(masks: Collection[Shapes]) -> bool:
    """Whether a dataset's masks are black and white, with greys only on the edges between the two.

    Many greys of a thin vessel are its ridge, and so on no slope. But one or two greys could be thin classes,
    and count as an edge only if nearly all their pixels are on slopes.
    """
    greys = {value for mask in masks for value in mask.values} - {0, 255}
    return edge_share(masks) > (0.9 if len(greys) <= 2 else MANY_ON_SLOPES)
