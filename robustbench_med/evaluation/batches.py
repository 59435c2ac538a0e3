"""Feeds a device with corrupted batches. The host's part is done ahead, beside a GPU's work."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from robustbench_med.compute.devices import to_device
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import Batch

Rows = NDArray[np.int64]
T = TypeVar("T")
_MOST_THREADS = 8  # and so batches that are made ahead


@dataclass(frozen=True)
class CorruptedBatches:
    """A dataset's images under one condition, on a device."""

    data: Dataset
    corruptor: Corruptor
    seed: int
    device: torch.device

    def of(self, parts: Sequence[Rows]) -> Iterator[Batch]:
        """A batch for each part. For a GPU, threads read the next ones, and do what the CPU must to them."""
        for rows, pixels in zip(parts, ahead(self._on_host, parts, threads_for(self.device)), strict=True):
            images, named = to_device(pixels, self.device), self.named(rows)
            if not self.corruptor.on_host:
                images = self.corruptor.apply(images, self._ids(rows), self.seed)
            yield Batch(images, named.ids, named.key)

    def named(self, rows: Rows) -> Batch:
        """A batch without its pixels."""
        key = (self.seed, *self.corruptor.condition)
        return Batch(torch.empty(0, dtype=torch.uint8, device=self.device), self._ids(rows), key)

    def _ids(self, rows: Rows) -> list[str]:
        return [self.data.ids[row] for row in rows]

    def _on_host(self, rows: Rows) -> NDArray[np.uint8]:
        pixels = self.data.images(rows)
        if not self.corruptor.on_host:
            return pixels
        return self.corruptor.apply(torch.from_numpy(pixels), self._ids(rows), self.seed).numpy()


def threads_for(device: torch.device) -> int:
    """How many threads work ahead. A CPU's cores are busy with the model."""
    return 0 if device.type == "cpu" else min(_MOST_THREADS, os.cpu_count() or 1)


def ahead(work: Callable[[Rows], T], parts: Sequence[Rows], threads: int) -> Iterator[T]:
    """The work on each part, in order, with up to `threads` further parts being worked on meanwhile."""
    if not threads:
        yield from map(work, parts)
        return
    with ThreadPoolExecutor(threads) as pool:
        later = (pool.submit(work, part) for part in parts)
        running: deque[Future[T]] = deque(islice(later, threads))
        while running:
            running.extend(islice(later, 1))
            yield running.popleft().result()
