"""The cache on disk of a frozen encoder's features, which all its heads, seeds and folds share."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import cache_dir, digest

Features = NDArray[np.float32]
_REVISION = 1  # raise it if the same files and preprocessing come to give other features
_PATIENCE = 600.0  # seconds to wait while another process writes


class FeatureCache:
    """The features that one encoder gives, by the SHA-256 of the very pixels that it was given.

    No id, condition or seed is in an image's key. So an image that is edited, resized or corrupted in any
    other way has another key, and nothing can go stale.

    Args:
        *encoder: JSON values that are all that determines the features, beside the pixels.
    """

    def __init__(self, *encoder: object) -> None:
        self.path = cache_dir() / "features" / f"{digest(_REVISION, *encoder)}.sqlite"

    def features(self, images: NDArray[np.uint8], compute: Callable[[list[int]], Features]) -> Features:
        """The N×width features of N×C×H×W images.

        Args:
            images: as the encoder's preprocessing gets them.
            compute: gives the features of the images at some places. It gets those that the cache lacks.
        """
        keys = [_key_of(image) for image in images]
        found = self._read(keys)
        missing = {key: place for place, key in enumerate(keys) if key not in found}
        if missing:
            computed = dict(zip(missing, compute(list(missing.values())), strict=True))
            self._write(computed)
            found |= computed
        return np.stack([found[key] for key in keys])

    def _read(self, keys: Sequence[bytes]) -> dict[bytes, Features]:
        """The stored features by key. A row that does not match its checksum counts as missing."""
        query = "SELECT image, features, checksum FROM features WHERE image = ?"
        with self._opened() as database:
            rows = [row for key in keys for row in database.execute(query, [key])]
        return {
            key: np.frombuffer(features, np.float32)
            for key, features, checksum in rows
            if checksum == _checksum(key, features)
        }

    def _write(self, features_by_key: dict[bytes, Features]) -> None:
        rows = [(key, features.astype(np.float32).tobytes()) for key, features in features_by_key.items()]
        with self._opened() as database:
            database.executemany(
                "INSERT OR REPLACE INTO features VALUES (?, ?, ?)",
                [(key, features, _checksum(key, features)) for key, features in rows],
            )

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """The database within one transaction. SQLite keeps it whole among processes and interruptions."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_PATIENCE)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, features, checksum)"
                )
                yield database
        except (sqlite3.Error, OSError) as error:
            raise InputError(
                f"The cache of features, {self.path}, cannot be used ({error}). Remove that file, or set "
                "ROBUSTMED_CACHE to a folder on a disk with free space."
            ) from error


def _key_of(image: NDArray[np.uint8]) -> bytes:
    return hashlib.sha256(repr(image.shape).encode() + image.tobytes()).digest()


def _checksum(key: bytes, features: bytes) -> bytes:
    return hashlib.sha256(key + features).digest()[:8]
