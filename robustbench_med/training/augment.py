"""Random flips, rotations and corruptions of a whole batch, on its device."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.training.recipe import Recipe


def augment(images: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Flip and rotate each square uint8 image by its own draw. Corners are filled by reflection.

    It takes the nearest pixel: interpolating would train on blurred images, and blur is what gets tested.
    """
    count = len(images)
    angles = np.deg2rad(rng.uniform(-recipe.rotation, recipe.rotation, count))
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(count)
    matrices = np.stack([cos, -sin, zero, sin, cos, zero], axis=1).reshape(count, 2, 3)
    axes = {"none": 0, "horizontal": 1, "both": 2}[recipe.flips]
    matrices[:, :axes] *= rng.choice([-1, 1], (count, axes, 1))
    theta = to_device(matrices.astype(np.float32), images.device)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    return functional.grid_sample(images.float(), grid, "nearest", "reflection", align_corners=False).byte()


def corrupt_some(
    images: Tensor, corruptors: Sequence[Corruptor], share: float, rng: np.random.Generator
) -> Tensor:
    """Corrupt each image, with the chance `share`, by one of the corruptors, and anew at every call."""
    picks = np.where(rng.random(len(images)) < share, rng.integers(len(corruptors), size=len(images)), -1)
    seed, result = int(rng.integers(2**63)), images.clone()
    for index in np.unique(picks[picks >= 0]):
        chosen = np.flatnonzero(picks == index)
        places = to_device(chosen, images.device)
        result[places] = corruptors[index].apply(images[places], [str(place) for place in chosen], seed)
    return result
