"""A seeded bootstrap over groups, vectorised through sums.

A resample is a row of counts, one per group, so the sums of all resamples are one matrix product. Samples
with the same groups get the same resamples, which makes their differences paired.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from robustbench_med.core.arrays import Floats, Indices

RESAMPLES = 1000
_CHUNK = 2**22  # counts at a time


def group_share(weights: Floats, groups: Indices) -> float:
    """One over the effective number of groups (Kish's), where each image has a weight, such as 1 or 0."""
    sizes = np.bincount(groups, weights)
    return float(np.square(sizes).sum() / sizes.sum() ** 2) if sizes.any() else 0.0


def resampled_sums(per_image: Floats, groups: Indices) -> Floats:
    """The sums of N×k values in each resample of the images' groups: RESAMPLES×k."""
    images = np.arange(len(groups))
    per_group = sparse.csr_array((np.ones(len(images)), (groups, images))) @ per_image
    if RESAMPLES * len(per_group) <= _CHUNK:
        return np.asarray(_counts_as_floats(len(per_group)) @ per_group)
    counts, step = resample_counts(len(per_group)), max(1, _CHUNK // len(per_group))
    chunks = (counts[start : start + step].astype(np.float64) for start in range(0, RESAMPLES, step))
    return np.vstack([chunk @ per_group for chunk in chunks])


@lru_cache(maxsize=1)
def _counts_as_floats(groups: int) -> Floats:
    return resample_counts(groups).astype(np.float64)


@lru_cache(maxsize=4)
def resample_counts(groups: int) -> NDArray[np.uint8]:
    """How often each group is drawn in each resample: RESAMPLES×groups."""
    rng = np.random.default_rng(0)
    counts = np.empty((RESAMPLES, groups), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return counts
