"""MedMNIST-C's artefacts of slides and dermatoscopes.

Their few shapes are drawn on the host. On an image too small for the published margins, the margins shrink.
"""

import string
from functools import cache, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.extra import package_folder

_MARGIN = 10


def _between(rng: np.random.Generator, low: int, high: int) -> int:
    """From `low` to `high`, both included."""
    return low + int(rng.random() * (high - low + 1))


def _place(rng: np.random.Generator, before: int, after: int, side: int) -> int:
    """A position that leaves `before` and `after` free; any position where the side is too short for that."""
    return _between(rng, before, side - after) if before <= side - after else _between(rng, 0, side // 2)


def black_corner(images: Tensor, scale: float, randomness: PerImageRandom) -> Tensor:
    """The round field of a dermatoscope."""
    return images & _disc(*images.shape[2:], scale=scale, device=images.device)


@lru_cache(maxsize=16)
def _disc(height: int, width: int, *, scale: float, device: torch.device) -> Tensor:
    y, x = np.ogrid[:height, :width]
    inside = (y - height // 2) ** 2 + (x - width // 2) ** 2 <= int(min(height, width) // 2 * scale) ** 2
    return to_device(inside * np.uint8(255), device)


def stain_deposit(images: Tensor, level: tuple[int, int], randomness: PerImageRandom) -> Tensor:
    """Black blots of stain."""
    most, size = level
    inks, (height, width) = _inks(size), images.shape[2:]
    clear = np.full((len(images), 1, height, width), 255, np.uint8)
    for mask, rng in zip(clear[:, 0], randomness.generators(), strict=True):
        for _ in range(_between(rng, 1, most) if most > 1 else 1):
            ink = inks[_between(rng, 0, len(inks) - 1)]
            left = _place(rng, _MARGIN, _MARGIN + ink.shape[1], width)
            top = _place(rng, _MARGIN, _MARGIN + ink.shape[0], height)
            mask[top : top + ink.shape[0], left : left + ink.shape[1]] &= ink[: height - top, : width - left]
    return images & to_device(clear, images.device)


@cache
def _inks(size: int) -> list[NDArray[np.uint8]]:
    """MedMNIST-C's blots of one size: 0 on the ink, 255 around it."""
    with np.load(package_folder("medmnistc") / "assets" / "inks.npz") as file:
        return [(ink == 0) * np.uint8(255) for ink in file[str(size)]]


def bubble(images: Tensor, level: tuple[int, int], randomness: PerImageRandom) -> Tensor:
    """Air bubbles under the cover slip."""
    largest, most = level
    height, width = images.shape[2:]
    covers = []
    for rng in randomness.generators():
        cover = Image.new("L", (width, height))
        pen = ImageDraw.Draw(cover)
        for _ in range(_between(rng, 7, most)):
            radius = _between(rng, 3, largest)
            # As published, x is drawn from the height and y from the width.
            x, y = _place(rng, radius, radius, height), _place(rng, radius, radius, width)
            for reach, opacity in ((radius + 2, 130), (radius, 100)):
                pen.ellipse((x - reach, y - reach, x + reach, y + reach), fill=opacity)
        covers.append(np.asarray(cover))
    opacities = to_device(np.stack(covers)[:, None], images.device).float().div_(255)
    return (~images).float().mul_(opacities).add_(0.5).short().byte().add_(images)


def characters(images: Tensor, level: tuple[int, int, float], randomness: PerImageRandom) -> Tensor:
    """Small coloured letters, as from a camera's overlay."""
    import cv2

    most_words, most_letters, largest = level
    height, width = images.shape[2:]
    result = images.cpu().numpy().copy()
    for planes, rng in zip(result, randomness.generators(), strict=True):
        for _ in range(_between(rng, 1, most_words)):
            length, scale = _between(rng, 3, most_letters), _between(rng, 14, int(largest * 100)) / 100
            word = "".join(string.ascii_lowercase[_between(rng, 0, 25)] for _ in range(length))
            x, y = _place(rng, _MARGIN, 8 * length, width), _place(rng, _MARGIN, _MARGIN, height)
            colour = [_between(rng, 0, 255) for _ in planes]
            left, top = max(0, x - _MARGIN), max(0, y - _MARGIN)
            around = planes[:, top : y + _MARGIN, left : x + 8 * length].transpose(1, 2, 0)
            place = x - left, y - top
            around[:] = cv2.putText(
                around.copy(), word, place, cv2.FONT_HERSHEY_DUPLEX, scale, colour, 1, cv2.LINE_AA
            )
    return to_device(result, images.device)
