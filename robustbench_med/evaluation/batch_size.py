"""Chooses how many images a sweep's models get at a time, where the user has not said.

The choice follows from shapes alone, and never from a timing or from the memory that is free. So the same
command makes the same batches every time, and on every rank.
"""

import math
from collections.abc import Sequence

import torch

from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.loaded_model import LoadedModel

_MOST_IMAGES = 64
# In a larger batch, a layer's output has left the cache before it is read. In one of fewer than 16 images,
# torch on one thread does 1×1 convolutions without oneDNN, which is much slower on some processors.
_MOST_PIXELS_ON_CPU = 16 * 224**2
_MOST_PIXELS_ON_GPU = 64 * 224**2
_MOST_PROBABILITIES = 2**25  # of segmenters' pixels: 128 MB, of which a few copies exist at once


def default_batch_size(models: Sequence[LoadedModel], data: Dataset, device: torch.device) -> int:
    """The largest power of two, up to 64, that suits the device and all the models.

    Two kinds of model have a need of their own. A graph with a fixed batch size gets whole batches of it.
    A model whose output depends on its batch, as a quantised one's may, is not given smaller batches for
    speed, since its figures would then change with the device and with the models beside it.
    """
    image_pixels = math.prod(data.pixels.shape[-2:])
    limits = [_MOST_IMAGES]
    if not any(model.base.varies_with_batch for model in models):
        largest_input = max([image_pixels, *(math.prod(model.base.input_shape) for model in models)])
        limits.append((_MOST_PIXELS_ON_CPU if device.type == "cpu" else _MOST_PIXELS_ON_GPU) // largest_input)
    if data.masks is not None and models:
        maps_per_image = sum(model.passes_per_image * len(model.base.classes) for model in models)
        limits.append(_MOST_PROBABILITIES // (maps_per_image * image_pixels))
    power_of_two = 1 << (max(1, min(limits)).bit_length() - 1)
    smallest_of_graphs = max((model.base.batch_sizes[0] for model in models), default=1)
    return max(smallest_of_graphs, power_of_two - power_of_two % smallest_of_graphs)
