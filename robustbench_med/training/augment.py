"""Random flips, rotations, AugMix and corruptions of a batch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.pixels import as_picture
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.training.recipe import Recipe


def augment(images: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Flip and rotate each square uint8 image by its own draw. Corners are filled by reflection.

    It takes the nearest pixel: interpolating would train on blurred images, and blur is what gets tested.

    Args:
        images: uint8, N×C×H×W.
        recipe: gives `flips`, and `rotation`, the largest angle either way in degrees.
        rng: the source of every draw.
    """
    count = len(images)
    angles = np.deg2rad(rng.uniform(-recipe.rotation, recipe.rotation, count))
    cos, sin = np.cos(angles), np.sin(angles)
    matrices = np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2)
    flipped_axes = {"none": 0, "horizontal": 1, "both": 2}[recipe.flips]
    matrices[:, :flipped_axes] *= rng.choice([-1, 1], (count, flipped_axes, 1))
    grid = _sampling_grid(to_device(matrices.astype(np.float32), images.device), *images.shape[-2:])
    return functional.grid_sample(images.float(), grid, "nearest", "reflection", align_corners=False).byte()


def _sampling_grid(matrices: Tensor, height: int, width: int) -> Tensor:
    """`affine_grid` for 2×2 matrices. On a CPU, that takes a fifth of a small model's step."""
    rows, columns = (
        torch.linspace(-1, 1, size, device=matrices.device) * (size - 1) / size for size in (height, width)
    )
    by_column, by_row = matrices[..., None, None].unbind(2)
    return (by_column * columns + by_row * rows[:, None]).permute(0, 2, 3, 1)


def augmix(pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """torchvision's AugMix (Hendrycks et al., 2020), drawn anew for each image, on the host.

    As in the paper, it leaves out brightness, contrast, colour and sharpness, which ImageNet-C tests.
    """
    from torchvision.transforms import AugMix  # here, because it takes as long to load as torch

    mix = AugMix(all_ops=False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        mixed = [np.atleast_3d(np.asarray(mix(as_picture(image)))) for image in pixels]
    return np.stack([image.transpose(2, 0, 1) for image in mixed])


def corrupt_some(
    images: Tensor, corruptors: Sequence[Corruptor], share: float, rng: np.random.Generator
) -> Tensor:
    """A copy of a batch in which some images are corrupted, with new noise at every call.

    Args:
        images: uint8, N×C×H×W.
        corruptors: each corrupted image gets one of these, all being equally likely.
        share: each image's chance of being corrupted.
        rng: the source of every draw.
    """
    drawn, seed = draw_corruptions(len(images), corruptors, share, rng)
    result = images.clone()
    for corruptor, chosen, ids in drawn:
        places = to_device(chosen, images.device)
        result[places] = corruptor.apply(images[places], ids, seed)
    return result


def draw_corruptions(
    count: int, corruptors: Sequence[Corruptor], share: float, rng: np.random.Generator
) -> tuple[list[tuple[Corruptor, NDArray[np.int64], list[str]]], int]:
    """Each corruptor that is drawn for some of `count` images, with their places and ids; and a seed."""
    is_corrupted = rng.random(count) < share
    picks = rng.integers(len(corruptors), size=count)
    drawn = []
    for pick in np.unique(picks[is_corrupted]):
        places = np.flatnonzero(is_corrupted & (picks == pick))
        drawn.append((corruptors[pick], places, [str(place) for place in places]))
    return drawn, int(rng.integers(2**63))
