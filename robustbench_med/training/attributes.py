"""The further columns of a dataset's table, such as the sex or the body site, as a training sees them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robustbench_med.core import tables
from robustbench_med.core.errors import listing, unknown
from robustbench_med.core.storage import digest
from robustbench_med.data.dataset import Dataset

UNKNOWN = -1


class Column(NamedTuple):
    """One attribute of all the images of a dataset."""

    texts: list[str]  # by row, in lower case; "" where it is unknown
    values: list[str]  # the known ones of the training split, sorted
    categories: NDArray[np.int64]  # by row: the index among `values`, or `UNKNOWN`


class Attributes(Mapping[str, list[str]]):
    """For each attribute, the known values that it has in the training split.

    Args:
        data: the dataset.
        advice: ends the message for a name that is no attribute.
    """

    def __init__(self, data: Dataset, advice: str = "") -> None:
        self._data, self._advice = data, advice
        self._columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        """An attribute by its column's name, in any case."""
        key, data = tables.column_key(name), self._data
        if key not in data.attributes:
            has = f"has {listing(data.attributes, 20)}" if data.attributes else "has none; see --metadata"
            raise unknown(
                "column", name, data.attributes, f"{data.record.name} {has}. {self._advice}".strip()
            )
        if key not in self._columns:
            texts = tables.known_values(map(tables.plain_integer, data.attributes[key]), signed=True)
            values = sorted({texts[row] for row in data.rows("train")} - {""})
            categories = pd.Index(values, dtype=object).get_indexer(pd.Index(texts, dtype=object))
            self._columns[key] = Column(texts, values, categories.astype(np.int64))
        return self._columns[key]

    def digest(self) -> str:
        """A digest of all the attributes of the training images."""
        rows, columns = self._data.rows("train"), self._data.attributes
        return digest({name: [columns[name][row] for row in rows] for name in sorted(columns)})

    def __getitem__(self, name: str) -> list[str]:
        return self.column(name).values

    def __contains__(self, name: object) -> bool:
        return tables.column_key(str(name)) in self._data.attributes

    def __iter__(self) -> Iterator[str]:
        return iter(self._data.attributes)

    def __len__(self) -> int:
        return len(self._data.attributes)
