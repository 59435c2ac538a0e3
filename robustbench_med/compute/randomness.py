"""Random numbers that belong to an image, not to its batch."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class PerImageRandom:
    """One stream per image of a batch, seeded by the image's id and by `key` (seed, corruption, severity)."""

    def __init__(self, key: Sequence[object], ids: Sequence[str], device: torch.device) -> None:
        self._key, self._ids, self._device = key, ids, device
        self._calls = 0

    def uniform(self, *shape: int) -> Tensor:
        """N×shape float32 values in [0, 1), on the images' device."""
        field, generators = self._field(shape)
        for row, generator in zip(field, generators, strict=True):
            row.uniform_(generator=generator)
        return field

    def normal(self, *shape: int) -> Tensor:
        """N×shape standard normal float32 values, on the images' device."""
        field, generators = self._field(shape)
        for row, generator in zip(field, generators, strict=True):
            row.normal_(generator=generator)
        return field

    def generators(self) -> list[np.random.Generator]:
        """A new NumPy generator per image, for the few numbers that the host needs, such as an angle."""
        return [np.random.default_rng(seed) for seed in self._next_seeds()]

    def _field(self, shape: tuple[int, ...]) -> tuple[Tensor, list[torch.Generator]]:
        generators = [torch.Generator(self._device).manual_seed(seed) for seed in self._next_seeds()]
        return torch.empty(len(generators), *shape, dtype=torch.float32, device=self._device), generators

    def _next_seeds(self) -> list[int]:
        self._calls += 1
        prefix = "/".join(map(str, (*self._key, self._calls)))
        texts = (f"{prefix}/{image_id}".encode(errors="surrogatepass") for image_id in self._ids)
        return [int.from_bytes(hashlib.sha256(text).digest()[:8]) for text in texts]
