"""Measures where a pipeline or a segmenter puts the parts of a picture.

Four small squares, the marks, lie on a picture in a pattern that has no symmetry. Each is made black and then
white, and the place where the output changes is where that mark has landed. So flips, transposes, crops and
padding all show, whatever code does them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robustbench_med.core.arrays import Floats

Process = Callable[[Tensor], Tensor]  # from uint8 N×3×H×W pictures to N×C×h×w values

# Positions and lengths are shares of the picture's height and width, measured from its centre.
_PATTERN = np.array([[-1, -0.4], [-0.3, 1], [0.4, -1], [1, 0.3]])  # each mark's y and x, within ±1
_MARK_SIDE = 1 / 12
_LARGEST_MISFIT = 0.02  # of a mark, from the place that a turn, a zoom and a shift give it
_ZOOMS = (0.4, 3)  # beyond those, the marks are taken to be lost


class Turn(NamedTuple):
    """One of the eight ways to flip and transpose a picture. The transposition comes first.

    Example:
        >>> Turn(transposes=True).undo(torch.tensor([[1, 2]])).tolist()
        [[1], [2]]
    """

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    def __str__(self) -> str:
        words = ("transposed", "flipped top to bottom", "flipped left to right")
        return " and ".join(word for word, is_done in zip(words, self, strict=True) if is_done)

    def undo(self, maps: Tensor) -> Tensor:
        """Turn …×H×W maps of a turned picture back onto the picture."""
        axes = [axis for axis, is_flipped in ((-2, self.flips_rows), (-1, self.flips_columns)) if is_flipped]
        unflipped = maps.flip(axes) if axes else maps
        return unflipped.transpose(-2, -1) if self.transposes else unflipped

    def of_points(self, points: Floats) -> Floats:
        """Where M×2 points, each a y and an x from the centre, are after the turn."""
        signs = np.where([self.flips_rows, self.flips_columns], -1, 1)
        return np.asarray((points[:, ::-1] if self.transposes else points) * signs)


UPRIGHT = Turn()


@dataclass(frozen=True)
class Placement:
    """How a process moves a picture: it turns it, and then zooms and shifts it.

    Attributes:
        zoom: along y and x. It is above 1 for a crop and below 1 for padding; resizing leaves it at 1.
        shift: of the picture's centre, along y and x.
        largest_move: how far the zoom and the shift have moved any mark, in pixels of the coarser of the
            picture and the output.
    """

    turn: Turn
    zoom: Floats
    shift: Floats
    largest_move: float


def placement_by(process: Process, shape: tuple[int, ...], reach: float) -> Placement | None:
    """Find how a process moves pictures of one height and width.

    Args:
        process: what is measured.
        shape: the pictures' height and width.
        reach: how far from the centre the outer marks lie; 0.5 would be the border.

    Returns:
        None if the marks cannot be followed: one is cut off, or it changes the output in no one place.

    Example:
        >>> print(placement_by(lambda pictures: pictures.flip(3), (48, 48), 0.3).turn)
        flipped left to right
        >>> placement_by(lambda pictures: pictures[..., 4:44, 4:44], (48, 48), 0.3).zoom.round(2).tolist()
        [1.2, 1.2]
    """
    pictures, marks = _marked_pictures(shape, reach)
    with_black, with_white = process(pictures).cpu().double().chunk(2)
    changes = (with_white - with_black).abs().sum(1).numpy()
    centres = [_centre_of(change) for change in changes]
    if any(centre is None for centre in centres):
        return None
    landed = np.array(centres)

    pixels = np.minimum(changes.shape[1:], max(shape))
    for turn in (Turn(*choices) for choices in product((False, True), repeat=3)):
        expected = turn.of_points(marks)
        zoom, shift = np.transpose([np.polyfit(expected[:, axis], landed[:, axis], 1) for axis in (0, 1)])
        misfit = np.abs(expected * zoom + shift - landed)
        is_plausible = _ZOOMS[0] < zoom.min() and zoom.max() < _ZOOMS[1]
        if is_plausible and (misfit <= np.clip(0.5 / pixels, _LARGEST_MISFIT, 2 * _LARGEST_MISFIT)).all():
            return Placement(turn, zoom, shift, float((np.abs(landed - expected) * pixels).max()))
    return None


def _marked_pictures(shape: tuple[int, ...], reach: float) -> tuple[Tensor, Floats]:
    """Grey noise with each mark in black, and then with each in white; and the marks' centres, 4×2."""
    sides = np.array(shape)
    mark_sides = np.maximum(1, (sides * _MARK_SIDE).round()).astype(int)
    corners = ((0.5 + reach * _PATTERN) * sides - mark_sides / 2).round().astype(int)
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    pictures = noise.repeat(2, len(corners), 3, 1, 1)
    for mark, (top, left) in enumerate(corners):
        for version, level in enumerate((0, 255)):
            pictures[version, mark, :, top : top + mark_sides[0], left : left + mark_sides[1]] = level
    return pictures.flatten(0, 1), (corners + mark_sides / 2) / sides - 0.5


def _centre_of(change: Floats) -> Floats | None:
    """The y and x of the strong part of an H×W change; None if there is none, or it is spread out."""
    if not (np.isfinite(change).all() and change.any()):
        return None
    is_strong = change >= change.max() / 3
    points, weights = (np.argwhere(is_strong) + 0.5) / change.shape - 0.5, change[is_strong]
    centre = np.average(points, axis=0, weights=weights)
    spread = np.sqrt(np.average((points - centre) ** 2, axis=0, weights=weights))
    return np.asarray(centre) if spread.max() <= _MARK_SIDE else None
