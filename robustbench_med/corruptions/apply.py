"""`robustbench_med.corrupt`."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from robustbench_med.compute.allocator import settle_allocator
from robustbench_med.compute.pixels import check_images, content_ids
from robustbench_med.core.errors import InputError
from robustbench_med.corruptions.corruptor import check_size, create_corruptor


def corrupt(
    images: Tensor,
    name: str,
    severity: float,
    *,
    seed: int = 0,
    ids: Sequence[str] | None = None,
    backend: str = "torch",
) -> Tensor:
    """Corrupt a batch on its device, uint8 N×C×H×W to the same, with 1 or 3 channels.

    Args:
        images: uint8 N×C×H×W. They are left as they are.
        name: one of `robustmed list corruptions`; `shot` is short for `shot_noise`.
        severity: 1 to 5, or σ for `gaussian_sweep`.
        seed: with the name, the severity and an image's id, it fixes that image's random draws.
        ids: one per image. A sweep's ids give a sweep's pixels. Without them an image's pixels are its id,
            which costs a copy from the GPU; copies of one image in a batch still get different draws.
        backend: `reference` runs the published packages, one image at a time on the CPU.

    Example:
        >>> import torch
        >>> black = torch.zeros(2, 1, 64, 64, dtype=torch.uint8)
        >>> corrupt(black, "brightness", 2).unique()
        tensor([51], dtype=torch.uint8)
    """
    check_images(images)
    corruptor = create_corruptor(name, severity, backend)
    check_size([corruptor], min(images.shape[2:]))
    if ids is not None and len(ids) != len(images):
        raise InputError(f"There are {len(images)} images but {len(ids)} ids.")
    settle_allocator()
    names = _distinct_ids(images) if ids is None else list(map(str, ids))
    return corruptor.apply(images, names, int(seed))


def _distinct_ids(images: Tensor) -> list[str]:
    """An id for each image: the digest of its pixels, and which copy of them in the batch it is."""
    copies: Counter[str] = Counter()
    ids = []
    for content in content_ids(images):
        copies[content] += 1
        ids.append(f"{content}/{copies[content]}")
    return ids
