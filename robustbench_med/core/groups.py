"""Joins images into the groups that are split and resampled whole."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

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


def with_lesions_of_patients(columns: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """The group columns, in which a lesion number that several patients have is another lesion for each."""
    owners = [values for name, values in sorted(columns.items()) if re.match("patient|subject|pid", name)]
    patients = [next(filter(None, row), "") for row in zip(*owners, strict=True)]
    result = dict(columns)
    for name in (name for name in columns if owners and name.startswith("lesion")):
        pairs = list(zip(columns[name], patients, strict=True))
        uses = Counter(lesion for lesion, patient in set(pairs) if lesion and patient)
        result[name] = [f"{lesion} of {patient}" if uses[lesion] > 1 else lesion for lesion, patient in pairs]
    return result


def looks_like_bands(values: Sequence[str]) -> bool:
    """Whether a column called `group` has so few values that it is more likely an age band or a study arm."""
    count = len(set(values) - {""})
    return 0 < count < 10 and len(values) >= 3 * count
