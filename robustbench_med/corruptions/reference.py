"""The `reference` back end: the published packages themselves, one image at a time, seeded per image."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.errors import InputError

Picture = NDArray[np.uint8]  # H×W×3

# Below these sides the packages raise an error, at once or for some draws.
_SMALLEST_MEDMNIST_C = {"bubble": 34, "stain_deposit": 52, "characters": 90}
_SMALLEST_IMAGENET_C = 32


def modules_for(name: str) -> tuple[str, ...]:
    """The modules that a corruption's published code needs. Only MedMNIST-C's names have a slash."""
    published = "medmnistc.corruptions.registry" if "/" in name else "imagecorruptions.corruptions"
    return published, "cv2", "skimage"


def check_size(name: str, side: int) -> None:
    """Refuse images whose shorter side, in pixels, is too small for a corruption's published code."""
    dataset, _, short_name = name.rpartition("/")
    smallest = _SMALLEST_MEDMNIST_C.get(short_name, 0) if dataset else _SMALLEST_IMAGENET_C
    if side < smallest:
        raise InputError(
            f"The published {name} needs images of {smallest} px or more, not {side}. "
            "Raise --size, or use --backend torch."
        )


@dataclass(frozen=True)
class Published:
    """A published corruption, as an `Operation` that ignores its level, since the package has its own."""

    name: str
    severity: int

    def __call__(self, images: Tensor, level: Any, randomness: PerImageRandom) -> Tensor:
        pictures = images.permute(0, 2, 3, 1).contiguous().cpu().numpy()
        seeds = [int(rng.integers(2**32)) for rng in randomness.generators()]
        results = []
        with _global_generators_kept():
            for picture, seed in zip(pictures, seeds, strict=True):
                random.seed(seed)
                np.random.seed(seed)  # noqa: NPY002
                results.append(self.run(picture, seed))
        return torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2).to(images.device)

    def run(self, picture: Picture, seed: int) -> Picture:
        """One call of the package. `seed` is for the corruptions that ignore the global generators."""
        dataset, _, name = self.name.rpartition("/")
        if not dataset:
            import imagecorruptions

            seeded = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
            return np.asarray(imagecorruptions.corrupt(picture, self.severity, name, **seeded))

        from medmnistc.corruptions.registry import CORRUPTIONS_DS

        corruptor = CORRUPTIONS_DS[dataset][name]
        if name == "impulse_noise":
            corruptor.rng = np.random.default_rng(seed)
        if name != "motion_blur":
            return np.asarray(corruptor.apply(Image.fromarray(picture), self.severity - 1))

        import cv2

        # It calls np.fromstring, which NumPy 2.3 dropped, and mangles grey images of any size but 224.
        with (
            mock.patch.object(np, "fromstring", np.frombuffer),
            mock.patch.object(cv2, "IMREAD_UNCHANGED", cv2.IMREAD_COLOR),
        ):
            return np.asarray(corruptor.apply(Image.fromarray(picture), self.severity - 1))


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Restore Python's and NumPy's global generators afterwards, since the packages draw from those."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
