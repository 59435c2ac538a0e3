"""A source's images at the protocol size, decoded once and then read from the cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.storage import digest
from robustbench_med.data.cache import CacheEntry, cache_folder
from robustbench_med.data.images.decode import check_depth
from robustbench_med.data.images.fit import BuiltInFit, Fit
from robustbench_med.data.images.original import is_grey
from robustbench_med.data.source import Source
from robustbench_med.data.spec import REVISION


class _ImageFacts(NamedTuple):
    """What the cache keeps of a `Decoded` beside its pixels."""

    content: int = 0
    stored: int = 0
    peak: int = 0
    revision: int = 1
    is_grey: bool = True
    problem: str = ""  # why the image cannot be read


@dataclass(frozen=True)
class FittedImages:
    """All the images of a source."""

    pixels: NDArray[np.uint8]  # N×C×H×W, mapped; C is 1 if every image is grey
    content: NDArray[np.uint64]  # see `Decoded`
    stored: list[int]  # likewise
    revision: int  # the highest of theirs; see `Picture`
    unreadable: dict[int, str]  # the reason by row; those rows are black


def fitted_images(source: Source, fit: Fit, bit_depth: int | None) -> FittedImages:
    """The source's images. They are decoded again if a file has changed, or can now be read."""
    assert fit.shape is not None
    store = source.images
    image_shape = (store.channels if isinstance(fit, BuiltInFit) else 3, *fit.shape)

    def decode() -> Iterator[tuple[NDArray[np.uint8], _ImageFacts]]:
        for image in store.decode(fit, bit_depth):
            if isinstance(image, str):
                yield np.zeros(image_shape, np.uint8), _ImageFacts(problem=image)
            else:
                pixels, content, stored, peak, revision = image
                yield pixels, _ImageFacts(content, stored, peak, revision, is_grey(pixels))

    def more_can_be_read(images: list[_ImageFacts]) -> bool:
        return any(image.problem and store.can_read(row, bit_depth) for row, image in enumerate(images))

    entry = CacheEntry(
        cache_folder("images", source.location, fit.key, fit.shape, bit_depth),
        # No stamp would show an edit of an object in memory, so its images are made anew.
        uuid4().hex if fit.key.endswith(IN_MEMORY) else digest(REVISION, store.stamp()),
        (len(source.ids), *image_shape),
        _ImageFacts,
    )
    pixels, images = entry.open(f"Decoding {source.name}", decode, more_can_be_read)
    unreadable = {row: image.problem for row, image in enumerate(images) if image.problem}
    if len(unreadable) < len(images):
        check_depth([image.peak for image in images], bit_depth, source.name)
    return FittedImages(
        pixels=pixels[:, :1] if all(image.is_grey for image in images) else pixels,
        content=np.array([image.content for image in images], np.uint64),
        stored=[image.stored for image in images],
        revision=max(image.revision for image in images),
        unreadable=unreadable,
    )
