"""Random flips and rotations of a whole batch, on its device."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from robustbench_med.devices import to_device
from robustbench_med.training.recipe import Recipe


def augment(pixels: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Flip and rotate each square float image by its own draw. Corners are filled by reflection."""
    count = len(pixels)
    angles = np.deg2rad(rng.uniform(-recipe.rotation, recipe.rotation, count))
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(count)
    matrices = np.stack([cos, -sin, zero, sin, cos, zero], axis=1).reshape(count, 2, 3)
    axes = {"none": 0, "horizontal": 1, "both": 2}[recipe.flips]
    matrices[:, :axes] *= rng.choice([-1, 1], (count, axes, 1))
    theta = to_device(matrices.astype(np.float32), pixels.device)
    grid = functional.affine_grid(theta, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
