"""Reads all the items of a user's dataset, and vouches that they are the same each time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from robustbench_med.core.console import progress
from robustbench_med.core.errors import InputError, within
from robustbench_med.core.references import users_code
from robustbench_med.core.storage import digest
from robustbench_med.data.images.files import Decoded, decode_array
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.images.original import Original
from robustbench_med.data.items.forms import Part
from robustbench_med.data.items.item import Item, read_item
from robustbench_med.data.items.pixels import Pixels
from robustbench_med.data.source import ArrayStore
from robustbench_med.options.models import MAX_SIZE

_READ_TWICE_AT_ONCE = 16  # items, so that a random dataset is refused before all of it is read


@dataclass(frozen=True)
class Place:
    """Where one item is."""

    part: Part
    index: int
    data_name: str
    label_key: str

    def __str__(self) -> str:
        return f"Item {self.index} of {self.data_name}" + (f" ({self.part.split})" if self.part.split else "")

    def read(self) -> tuple[Item, Pixels | None]:
        """Ask the dataset for the item."""
        with within(str(self)), users_code("Reading it"):
            return read_item(self.part.item_at(self.index), self.label_key)

    def read_again(self, before: Item) -> Pixels | None:
        """The item's pixels. It must be just what it was, since a result is of fixed images."""
        item, pixels = self.read()
        if item != before:
            changed = next(name for name in Item._fields if getattr(item, name) != getattr(before, name))
            raise InputError(
                f"{self} has another {changed} each time that it is read, as with random augmentation. Give "
                "the dataset without that. Training has its own augmentation."
            )
        return pixels


def read_items(places: Sequence[Place]) -> list[Item]:
    """Read every item, without keeping its pixels."""
    items = []
    with progress(f"Reading {places[0].data_name}", len(places)) as advance:
        for place in places:
            item, pixels = place.read()
            if place.index < _READ_TWICE_AT_ONCE or pixels is None:  # `ItemImages` checks the others
                place.read_again(item)
            items.append(item)
            advance(1)
    return items


@dataclass(frozen=True)
class ItemImages(ArrayStore):
    """An `ImageStore` of the pixels that a dataset gives.

    Its stamp is of the pixels themselves, so the cache follows an edit of the code, a file or an array alike.
    """

    places: Sequence[Place]
    items: Sequence[Item]

    @property
    def stored_size(self) -> int | None:
        sides, *others = {item.shape[:2] for item in self.items}
        return None if others or min(sides) > MAX_SIZE else min(sides)

    @property
    def channels(self) -> int:
        return 1 if all(len(item.shape) == 2 for item in self.items) else 3

    def stamp(self) -> str:
        return digest([item.image for item in self.items])

    def original(self, row: int, bit_depth: int | None) -> Original:
        pixels = self.places[row].read_again(self.items[row])
        assert pixels is not None
        return Original.of(pixels.values)

    def decode(self, fit: Fit, bit_depth: int | None) -> Iterator[Decoded]:
        has_colour = self.channels == 3
        for place, item in zip(self.places, self.items, strict=True):
            pixels = place.read_again(item)
            assert pixels is not None
            values = np.dstack([pixels.values] * 3) if has_colour and len(item.shape) == 2 else pixels.values
            yield decode_array(np.ascontiguousarray(values), fit)
