"""Small drawn images that look like fundus photographs, graded by their number of lesions.

They serve the demo and the tests. Results on them say nothing about patients.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustbench_med.data.images.files import Decoded, decode_array, file_stamp
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.images.original import Original
from robustbench_med.data.source import ArrayStore, Source
from robustbench_med.data.spec import DataSpec

NAME = "synthetic"
_COUNT = 2000
_SIDE = 64
_LESIONS = ((0, 0), (1, 2), (4, 6), (9, 12), (17, 22))  # fewest and most, by grade
_GRADE_SHARES = (0.36, 0.18, 0.2, 0.14, 0.12)
_MASK_CLASSES = ("background", "disc", "lesion")
_LABEL_NOISE = 0.1  # the share of labels moved a grade up or down, within 0 to 4
_REACH = 3  # in a shape's widths; further out, its paint is too thin to change a float64


def read(spec: DataSpec) -> Source | None:
    """The name `synthetic`: 2,000 drawn fundus-like images of 64 px with five ordinal grades, and masks."""
    if spec.location != NAME or Path(NAME).exists():
        return None
    rng = np.random.default_rng(0)
    grades = rng.choice(len(_LESIONS), _COUNT, p=_GRADE_SHARES)
    slips = rng.choice([-1, 1], _COUNT) * (rng.random(_COUNT) < _LABEL_NOISE)
    return Source(
        name=NAME,
        location=NAME,
        ids=[f"synthetic_{index:04d}" for index in range(_COUNT)],
        labels=[str(label) for label in np.clip(grades + slips, 0, len(_LESIONS) - 1)],
        images=_Drawings(grades.tolist()),
        classes=tuple(map(str, range(len(_LESIONS)))),
        ordinal=True,
        has_patients=False,
        masks=_Outlines(grades.tolist()),
        mask_names=dict(enumerate(_MASK_CLASSES)),
    )


@dataclass(frozen=True)
class _Drawings(ArrayStore):
    """An `ImageStore` that draws each image from its own seed."""

    grades: list[int]
    stored_size = _SIDE
    channels = 3

    def stamp(self) -> str:
        return file_stamp(Path(__file__))

    def original(self, row: int, bit_depth: int | None) -> Original:
        return Original.of(draw_fundus(self.grades[row], np.random.default_rng([1, row])))

    def decode(self, fit: Fit, bit_depth: int | None) -> Iterator[Decoded]:
        for index, grade in enumerate(self.grades):
            yield decode_array(draw_fundus(grade, np.random.default_rng([1, index])), fit)


class _Outlines(_Drawings):
    """A `MaskStore` for those images."""

    def read(self, row: int) -> NDArray[np.int32]:
        return draw_with_mask(self.grades[row], np.random.default_rng([1, row]))[1]


def draw_fundus(grade: int, rng: np.random.Generator, side: int = _SIDE) -> NDArray[np.uint8]:
    """A side×side×3 image: retina, vessels, optic disc, and dark or bright lesions."""
    return draw_with_mask(grade, rng, side)[0]


def draw_with_mask(
    grade: int, rng: np.random.Generator, side: int = _SIDE
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The image, and its mask: 1 for the optic disc, and 2 for lesions."""
    mask = np.zeros((side, side), np.int32)
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    radius = np.hypot(x, y)
    image = (rng.uniform(0.85, 1.1) * (1 - 0.35 * radius**2))[..., None] * rng.normal((190, 95, 45), 8)

    def paint(
        distance: NDArray[np.float64], width: float, colour: tuple[int, ...], cover: float, label: int = 0
    ) -> None:
        if label:
            mask[distance < 0.9 * width] = label
        near = np.nonzero(np.abs(distance) < _REACH * width)
        alpha = cover * np.exp(-((distance[near] / width) ** 4))[..., None]
        image[near] = image[near] * (1 - alpha) + alpha * colour

    disc_x, disc_y = rng.choice([-0.55, 0.55]), rng.uniform(-0.1, 0.1)
    for bend in rng.uniform((0.8, 2.5), (1.6, 5.0)):
        arc = (disc_x - x) * np.sign(disc_x) - bend * (y - disc_y) ** 2
        paint(arc / np.hypot(1, 2 * bend * (y - disc_y)), 0.02, (130, 35, 25), 0.45)
    paint(np.hypot(x - disc_x, y - disc_y), 0.14, (245, 205, 140), 0.9, 1)
    fewest, most = _LESIONS[grade]
    for _ in range(rng.integers(fewest, most + 1)):
        place = 0.8 * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        colour = (70, 10, 10) if rng.random() < 0.6 else (250, 235, 120)
        paint(np.hypot(x - place.real, y - place.imag), rng.uniform(0.045, 0.07), colour, 0.9, 2)
    image = (image + rng.normal(0, 2, image.shape)) * np.clip((0.97 - radius) * 30, 0, 1)[..., None]
    return np.asarray(np.rint(image.clip(0, 255)), dtype=np.uint8), mask
