"""Random numbers that belong to an image, not to its batch."""

import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.core.errors import unknown

RNGS = ("device", "portable")
_BITS = 24  # of each number: all that a float32 holds


def pick_rng(name: str | None, device: torch.device) -> str:
    """The generator of random fields. By default a CPU takes torch's own, and a GPU the portable one."""
    if name is not None and name not in RNGS:
        raise unknown("rng", name, RNGS)
    return name or ("device" if device.type == "cpu" else "portable")


def splitmix64(seeds: Tensor, count: int) -> Tensor:
    """The first `count` outputs of SplitMix64 (Steele, Lea and Flood, 2014) for each of N seeds: N×count.

    Each is a function of its seed and its place alone, in integers that wrap, so every device gives the same.
    torch has only signed ones, so the constants are signed, and a shift's copies of the sign are masked.
    """
    places = torch.arange(1, count + 1, dtype=torch.int64, device=seeds.device)
    state = seeds[:, None] + places.mul_(0x9E3779B97F4A7C15 - 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        state ^= (state >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        if factor:
            state *= factor - 2**64
    return state


class PerImageRandom:
    """One stream per image of a batch, seeded by the image's id and by `key` (seed, corruption, severity)."""

    def __init__(
        self, key: Sequence[object], ids: Sequence[str], device: torch.device, rng: str | None = None
    ) -> None:
        self._key, self._ids, self._device = key, ids, device
        self._portable, self._calls = pick_rng(rng, device) == "portable", 0

    def uniform(self, *shape: int) -> Tensor:
        """N×shape float32 values in [0, 1), on the images' device."""
        if self._portable:
            return self._integers(shape).mul_(2.0**-_BITS)
        return self._filled(shape, Tensor.uniform_)

    def normal(self, *shape: int) -> Tensor:
        """N×shape standard normal float32 values, on the images' device."""
        if self._portable:  # the quantiles of the middles of 2²⁴ equal bins, which reach ±5.4
            middles = self._integers(shape).sub_(2 ** (_BITS - 1) - 0.5).mul_(2.0 ** (1 - _BITS))
            return middles.erfinv_().mul_(math.sqrt(2))
        return self._filled(shape, Tensor.normal_)

    def generators(self) -> list[np.random.Generator]:
        """A new NumPy generator per image, for the few numbers that the host needs, such as an angle."""
        return [np.random.default_rng(seed) for seed in self._next_seeds()]

    def _integers(self, shape: tuple[int, ...]) -> Tensor:
        """N×shape whole numbers below 2²⁴, as float32: one from each half of an output."""
        seeds, count = np.array(self._next_seeds(), np.uint64).view(np.int64), math.prod(shape)
        halves = splitmix64(to_device(seeds, self._device), (count + 1) // 2).view(torch.int32)
        return halves.bitwise_and_(2**_BITS - 1)[:, :count].float().reshape(len(seeds), *shape)

    def _filled(self, shape: tuple[int, ...], fill: Callable[..., Tensor]) -> Tensor:
        """By torch's generator, image by image. On a GPU its numbers depend on the card."""
        seeds = self._next_seeds()
        field = torch.empty(len(seeds), *shape, dtype=torch.float32, device=self._device)
        for row, seed in zip(field, seeds, strict=True):
            fill(row, generator=torch.Generator(self._device).manual_seed(seed))
        return field

    def _next_seeds(self) -> list[int]:
        self._calls += 1
        prefix = "/".join(map(str, (*self._key, self._calls)))
        texts = (f"{prefix}/{image_id}".encode(errors="surrogatepass") for image_id in self._ids)
        return [int.from_bytes(hashlib.sha256(text).digest()[:8]) for text in texts]
