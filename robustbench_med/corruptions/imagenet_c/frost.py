"""Frost."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.processing.arithmetic import truncate
from robustbench_med.corruptions.registry import corruption

_PICTURES = Path(__file__).with_name("frost_pictures")
_PICTURE_COUNT = 6


@corruption(
    [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)],
    pictures_from=("imagecorruptions", "1.1.5"),
    uses_opencv=True,
)
def frost(images: Tensor, level: tuple[float, float], randomness: PerImageRandom) -> Tensor:
    """A photograph of frost, laid over the image.

    Args:
        level: the weights of the image and of the photograph in their sum.
    """
    image_weight, frost_weight = level
    height, width = images.shape[2:]
    crops = []
    for rng in randomness.generators():
        photograph = _photograph(int(rng.integers(_PICTURE_COUNT)), height, width, images.device)
        top, left = rng.integers(photograph.shape[1] - height), rng.integers(photograph.shape[2] - width)
        crops.append(photograph[:, top : top + height, left : left + width])
    return truncate(torch.stack(crops).float().mul_(frost_weight).add_(images.float().mul_(image_weight)))


@lru_cache(maxsize=2 * _PICTURE_COUNT)
def _photograph(index: int, height: int, width: int, device: torch.device) -> Tensor:
    """One of the photographs as 3×H×W, enlarged to cover images of this size, and then by a tenth more."""
    import cv2

    (path,) = _PICTURES.glob(f"frost{index + 1}.*")
    bgr = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR))
    rows, columns = bgr.shape[:2]
    scale = max(1, height / rows, width / columns) * 1.1
    size = int(np.ceil(columns * scale)), int(np.ceil(rows * scale))
    rgb = cv2.resize(bgr, size, interpolation=cv2.INTER_CUBIC)[:, :, ::-1]
    return to_device(rgb.transpose(2, 0, 1).copy(), device)
