"""Faults of a stained slide."""

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.corruptions.acquisition.fault import fault

# The optical density in red, green and blue of haematoxylin, eosin and DAB: Ruifrok and Johnston's, as in
# scikit-image.
_STAIN_COLOURS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
_DARKEST = 1 / 255  # black would have an infinite density


@fault("pathology/stain", "stain range", [0.025, 0.05, 0.1, 0.2, 0.3], highest=1, needs_colour=True)
def stain(images: Tensor, spread: float, draws: PerImageRandom) -> Tensor:
    """Another laboratory's staining: more or less of haematoxylin, eosin and DAB.

    Args:
        spread: each stain's amount is scaled by U(1 ± spread) and shifted by U(± spread), as in Tellez et al.
            (2019). Amounts are in optical density, which is −ln of the share of light that passes.
    """
    colours = to_device(_STAIN_COLOURS, images.device)
    unmixing = to_device(np.linalg.inv(_STAIN_COLOURS), images.device)
    densities = images.clamp(min=_DARKEST).log_().neg_()
    amounts = _mix_channels(densities, unmixing)
    gains, shifts = ((2 * draws.uniform(2, 3, 1, 1) - 1) * spread).unbind(1)
    added_densities = _mix_channels(amounts * gains + shifts, colours)
    return images * torch.exp(-added_densities)


def _mix_channels(values: Tensor, matrix: Tensor) -> Tensor:
    """Each pixel of N×3×H×W values, as a row, times a 3×3 matrix. The order of the sum is fixed."""
    first, second, third = (values[:, index, None] * matrix[index, :, None, None] for index in range(3))
    return first.add_(second).add_(third)
