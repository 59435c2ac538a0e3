"""The cache on disk of decoded images and masks: a memory map of bytes, and an index of facts about each."""

import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock
import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.console import progress
from robustbench_med.core.storage import atomic_write, cache_dir, digest
from robustbench_med.data.limits import check_disk

Facts = TypeVar("Facts", bound=tuple[Any, ...])
_PIXELS, _INDEX = "pixels.u8", "index.json"


def cache_folder(kind: str, *key: object) -> Path:
    """The folder of one entry. An entry with the same key takes the place of the last."""
    return cache_dir() / kind / digest(*key)


@dataclass(frozen=True)
class CacheEntry(Generic[Facts]):
    """An array of bytes with a row for each image, and some facts about each row.

    Attributes:
        folder: see `cache_folder`.
        stamp: differs whenever the array would, as after a file is edited.
        shape: of the array, with the images first.
        facts_type: a NamedTuple whose fields JSON can hold.
    """

    folder: Path
    stamp: str
    shape: tuple[int, ...]
    facts_type: Callable[..., Facts]

    def open(
        self,
        title: str,
        compute_rows: Callable[[], Iterable[tuple[NDArray[np.uint8], Facts]]],
        is_stale: Callable[[list[Facts]], bool] = lambda facts: False,
    ) -> tuple[NDArray[np.uint8], list[Facts]]:
        """The mapped array and the facts. They are computed if they are missing, damaged or out of date.

        Args:
            title: of the progress bar.
            compute_rows: yields each row's pixels and facts.
            is_stale: tells from the stored facts that the entry is out of date, though its stamp is right.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / "lock"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                pixels, facts = self._read()
                if not is_stale(facts):
                    return pixels, facts
            self._write(title, compute_rows())
            return self._read()

    def _read(self) -> tuple[NDArray[np.uint8], list[Facts]]:
        index = json.loads((self.folder / _INDEX).read_bytes())
        if index["stamp"] != self.stamp:
            raise ValueError("the files have changed")
        pixels = np.memmap(self.folder / _PIXELS, np.uint8, "r", shape=self.shape)
        return pixels, [self.facts_type(*fields) for fields in index["rows"]]

    def _write(self, title: str, rows: Iterable[tuple[NDArray[np.uint8], Facts]]) -> None:
        """The index vouches for the pixels, so it goes first and comes back last."""
        for name in (_INDEX, _PIXELS, f".{_PIXELS}.partial"):
            (self.folder / name).unlink(missing_ok=True)
        check_disk(self.folder, math.prod(self.shape))
        all_facts = []
        with atomic_write(self.folder / _PIXELS) as file, progress(title, self.shape[0]) as advance:
            for pixels, facts in rows:
                file.write(pixels.tobytes())
                all_facts.append(facts)
                advance(1)
        with atomic_write(self.folder / _INDEX) as file:
            file.write(json.dumps({"stamp": self.stamp, "rows": all_facts}).encode())
