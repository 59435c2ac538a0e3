"""Feeds a device with corrupted batches. The host's part is done ahead, beside a GPU's work."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.devices import to_device
from robustbench_med.core.threads import usable_cores
from robustbench_med.corruptions.before_resizing import faulty_images
from robustbench_med.corruptions.corruptor import Corruptor
from robustbench_med.corruptions.on_data import moved_masks
from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import Batch
from robustbench_med.tasks.task import Targets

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
        for rows, images in zip(parts, self._images(parts), strict=True):
            named = self.named(rows)
            yield Batch(images, named.ids, named.key)

    def moved_masks(self, rows: Rows) -> NDArray[np.uint8] | None:
        """These rows' masks, rows×H×W, if the data has masks and the condition moves them."""
        if self.data.masks is None or not self.corruptor.moves_masks:
            return None
        return moved_masks(
            self.data.masks, rows.tolist(), self._ids(rows), self.data.fit, self.corruptor, self.seed
        )

    def labels(self, rows: Rows) -> Targets:
        """These rows' targets. A mask that has moved has other counts of its classes' pixels."""
        labels = self.data.labels[rows]
        for place in range(len(rows)):
            masks = self.moved_masks(rows[place : place + 1])
            if masks is None:
                break
            labels[place] = np.bincount(masks.ravel(), minlength=256)[: len(self.data.classes)]
        return labels

    def named(self, rows: Rows) -> Batch:
        """A batch without its pixels."""
        key = (self.seed, *self.corruptor.key_of_models_draws)
        return Batch(torch.empty(0, dtype=torch.uint8, device=self.device), self._ids(rows), key)

    def _ids(self, rows: Rows) -> list[str]:
        return [self.data.ids[row] for row in rows]

    def _images(self, parts: Sequence[Rows]) -> Iterator[Tensor]:
        """Each part's images under the condition.

        Full-size images are not read ahead by the batch, since a few batches of them would fill the memory.
        """
        threads = threads_for(self.device)
        if self.corruptor.on_host:
            for pixels in ahead(self._corrupted_on_host, parts, threads):
                yield to_device(pixels, self.device)
        elif self.corruptor.before_resizing:
            for rows in parts:
                yield self._after_resizing(self._faulty(rows, self.device), rows)
        else:
            for rows, pixels in zip(parts, ahead(self.data.images, parts, threads), strict=True):
                yield self._after_resizing(to_device(pixels, self.device), rows)

    def _corrupted_on_host(self, rows: Rows) -> NDArray[np.uint8]:
        has_faults = bool(self.corruptor.before_resizing)
        images = (
            self._faulty(rows, torch.device("cpu"))
            if has_faults
            else torch.from_numpy(self.data.images(rows))
        )
        return self._after_resizing(images, rows).numpy()

    def _faulty(self, rows: Rows, device: torch.device) -> Tensor:
        return faulty_images(
            self.data.originals, rows.tolist(), self.corruptor.before_resizing, self.seed, device
        )

    def _after_resizing(self, images: Tensor, rows: Rows) -> Tensor:
        return self.corruptor.apply_after_resizing(images, self._ids(rows), self.seed)


def threads_for(device: torch.device) -> int:
    """How many threads work ahead. A CPU's cores are busy with the model."""
    return 0 if device.type == "cpu" else min(_MOST_THREADS, usable_cores())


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
