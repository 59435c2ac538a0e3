"""Lets a MONAI pipeline that begins with `LoadImage`, and so takes a file, run on pictures in memory.

MONAI is never imported here: its objects are known by the names of their classes.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from robustbench_med.core.errors import InputError

Step = Callable[[Any], Any]


class LoadImage:
    """The user's own loader, given a PNG copy of each picture, so that it orders the axes as ever."""

    def __init__(self, loader: Step) -> None:
        self._loader = loader

    def __call__(self, picture: Image.Image) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "picture.png")
            picture.save(path, compress_level=0)
            return self._loader(str(path))


def steps_after_a_loader(pipeline: object) -> list[Step] | None:
    """The steps of a MONAI pipeline that loads files, the first made to take pictures; None for any other."""
    first, *others = list(_flattened(pipeline)) or [None]
    if _is_monais(first, "LoadImaged"):
        raise InputError(
            "A MONAI pipeline of dictionary transforms takes more than an image. Name one with the image's "
            "steps alone, which are those without the final d: Compose([LoadImage(), EnsureChannelFirst()])"
        )
    if not _is_monais(first, "LoadImage"):
        return None
    for step in others:
        if _is_monais(step, "RandomizableTrait"):  # with a generator of its own, and perhaps rarely
            raise InputError(
                f"{type(step).__name__} draws random numbers, as a pipeline for training does. "
                "Name the one that the model is validated with."
            )
    return [LoadImage(first), *others]


def _flattened(step: Any) -> Iterator[Any]:
    if type(step).__name__ == "Compose" and _is_monais(step, "Compose"):
        for inner_step in step.transforms:
            yield from _flattened(inner_step)
    else:
        yield step


def _is_monais(step: object, class_name: str) -> bool:
    return any(
        kind.__name__ == class_name and kind.__module__.startswith("monai.") for kind in type(step).__mro__
    )
