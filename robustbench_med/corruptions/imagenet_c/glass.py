"""Frosted glass."""

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.processing.arithmetic import look_up, truncate
from robustbench_med.corruptions.processing.separable import gaussian
from robustbench_med.corruptions.registry import corruption

# At most 27 draws in 64 point onwards, so a chain of over 2⁵ copies has a chance near 1e-12.
_CHAIN_DOUBLINGS = 5


@corruption([(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)])
def glass_blur(images: Tensor, level: tuple[float, int, int], randomness: PerImageRandom) -> Tensor:
    """Frosted glass: blur, let pixels take their neighbours' places, and blur again.

    Args:
        level: the σ of both blurs and the reach of one move, in pixels, and the number of passes.
    """
    sigma, reach, passes = level
    height, width = images.shape[2:]
    pixels = truncate(gaussian(images, sigma)).flatten(2)
    if min(height, width) > 2 * reach:  # otherwise the image is all border, which does not move
        sources = _sources(height, width, reach, randomness)
        for _ in range(passes - 1):
            sources = look_up(sources, _sources(height, width, reach, randomness))
        image_starts = torch.arange(0, len(sources), height * width, device=images.device)
        in_own_image = sources.view(len(images), 1, -1) - image_starts.view(-1, 1, 1)
        pixels = pixels.gather(2, in_own_image.expand_as(pixels))
    return truncate(gaussian(pixels.view(images.shape), sigma))


def _sources(height: int, width: int, reach: int, randomness: PerImageRandom) -> Tensor:
    """For each of the batch's N·H·W pixels, the number of the one whose value it has after a pass.

    The published loop runs from the last pixel to the first, and its swap is really a copy. So a pixel that
    copies from a later one gets what that one has copied. Such a chain ends at a pixel that copies from an
    earlier one, which still has its own value.
    """
    # Each pixel inside the border draws a neighbour.
    shifts = randomness.uniform(2, height - 2 * reach, width - 2 * reach).mul_(2 * reach).int().sub_(reach)
    shifts_across, shifts_down = shifts[:, 0], shifts[:, 1]
    inner_rows, inner_columns = slice(reach + 1, height - reach + 1), slice(reach + 1, width - reach + 1)
    offsets = shifts.new_zeros(len(shifts), height, width)
    offsets[:, inner_rows, inner_columns] = shifts_across.add_(shifts_down, alpha=width)
    offsets = offsets.flatten()

    # Follow all chains at once, twice as far in each round.
    places = torch.arange(len(offsets), dtype=torch.int32, device=offsets.device)
    chain_ends = offsets.clamp(min=0).add_(places)
    for _ in range(_CHAIN_DOUBLINGS):
        chain_ends = look_up(chain_ends, chain_ends)
    neighbours = offsets.add_(places)
    return look_up(neighbours, chain_ends)
