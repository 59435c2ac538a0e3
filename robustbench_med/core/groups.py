"""Joins images into the groups that are split and resampled whole."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def merge_groups(ids: Sequence[str], columns: Iterable[Sequence[object]]) -> list[str]:
    """Join images that share a value, other than "", in any column. A group is named by its smallest id."""
    count = len(ids)
    links = []
    for column in columns:
        first: dict[object, int] = {}
        links.append([row if key == "" else first.setdefault(key, row) for row, key in enumerate(column)])
    ends = np.tile(np.arange(count), len(links)), np.concatenate(links)
    _, components = connected_components(coo_array((np.ones(len(ends[0])), ends), (count, count)), False)
    names: dict[int, str] = {}
    for component, image_id in zip(components, ids, strict=True):
        names[component] = min(names.get(component, image_id), image_id)
    return [names[component] for component in components]
