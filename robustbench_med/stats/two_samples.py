"""Compares two independent sets of cases, in each of which a patient may have several images."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from robustbench_med.core.arrays import Flags, Floats, Indices
from robustbench_med.stats.intervals import FEWEST_GROUPS, NEGLIGIBLE, Interval, bounds_of_count

_BATCH = 1999  # permutations at a time
_ENOUGH_AS_EXTREME = 10  # permutations, after which more would not make a p-value small
_STEPS = 64  # the quantiles at which the test compares two distributions
_CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # the quantiles at which it measures their noise
_FEWEST_BLOCKS = 128  # on the smaller side, if patients are permuted in blocks
_MOST_DENSE = 2**22  # entries of a matrix that is not kept sparse


class Side(NamedTuple):
    """One of the two sets of cases."""

    values: Floats  # N×C, such as each class's probability
    groups: Indices  # N, each case's lesion or patient, numbered from 0 without gaps

    @property
    def n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1


class ShiftTest(NamedTuple):
    """The outcome of `permutation_test`."""

    p: float  # corrected for the number of columns
    detectable: float  # the least distance that would be significant in any column


def ks_distance(first: Floats, second: Floats) -> float:
    """The Kolmogorov–Smirnov distance: the most that the share of values above any threshold differs.

    Example:
        >>> ks_distance(np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.3, 0.4, 0.5, 0.6]))
        0.5
    """
    first, second = np.sort(first), np.sort(second)
    thresholds = np.concatenate([first, second])
    of_first, of_second = (side.searchsorted(thresholds, "right") / len(side) for side in (first, second))
    return float(np.abs(of_first - of_second).max())


def permutation_test(first: Side, second: Side, level: float) -> ShiftTest:
    """Test whether any column has another distribution on the two sides, by permuting whole patients.

    The statistic is the largest, over the columns, of the Kolmogorov–Smirnov distance at 64 quantiles over
    its standard error. Taking the largest corrects for the number of columns (Westfall and Young). The
    standard error keeps the test valid where one side has more images a patient than the other.

    Where both sides have hundreds of patients, those of a side are dealt at random into blocks of one size,
    and whole blocks are permuted. That is as exact, and takes no longer for a million patients.

    Args:
        first: one set of cases.
        second: the other, with the same columns.
        level: the p-value that must be told from larger ones. A smaller one takes more permutations.
    """
    smaller, larger = sorted((first, second), key=lambda side: side.n_groups)
    rng, block_size = np.random.default_rng(0), max(1, smaller.n_groups // _FEWEST_BLOCKS)
    smaller, larger = _in_blocks(smaller, block_size, rng), _in_blocks(larger, block_size, rng)
    n_chosen, n_blocks = smaller.n_groups, smaller.n_groups + larger.n_groups
    blocks = np.concatenate([smaller.groups, n_chosen + larger.groups])
    columns = [_Column(values, blocks) for values in np.concatenate([smaller.values, larger.values]).T]

    as_they_are = _selection(np.arange(n_chosen)[None], n_blocks)
    distances, errors = np.array([column.distance_and_error(as_they_are) for column in columns])[:, :, 0].T
    observed = (distances / errors).max()

    by_chance: Floats = np.empty(0)
    n_as_extreme = 0
    while not len(by_chance) or (len(by_chance) < 3 / level and n_as_extreme < _ENOUGH_AS_EXTREME):
        chosen = _permutations(n_chosen, n_blocks, seed=len(by_chance))
        statistics = [np.divide(*column.distance_and_error(chosen)) for column in columns]
        by_chance = np.concatenate([by_chance, np.max(statistics, axis=0)])
        n_as_extreme = int((by_chance >= observed * (1 - 1e-9)).sum())
    detectable = min(1.0, float(np.quantile(by_chance, 1 - level) * errors.max()))
    return ShiftTest(p=(1 + n_as_extreme) / (1 + len(by_chance)), detectable=detectable)


def _in_blocks(side: Side, size: int, rng: np.random.Generator) -> Side:
    """The side with random blocks of `size` groups as its groups. The few that fill no block are left out."""
    blocks = rng.permutation(side.n_groups)[side.groups] // size
    is_kept = blocks < side.n_groups // size
    return Side(side.values[is_kept], blocks[is_kept])


class _Column:
    """What the test keeps of one column of both sides: each block's histogram, and its part in the noise."""

    def __init__(self, values: Floats, blocks: Indices) -> None:
        edges = np.unique(np.quantile(values, np.arange(1, _STEPS) / _STEPS, method="lower"))
        edges = np.union1d(edges, np.nextafter(edges[-1], -np.inf))  # a tie at the top is a bin of its own
        bins, shape = edges.searchsorted(values), (int(blocks.max()) + 1, len(edges) + 1)
        histograms = sparse.csr_array((np.ones(len(values)), (blocks, bins)), shape)
        self._histograms = histograms.toarray() if shape[0] * shape[1] <= _MOST_DENSE else histograms
        self._cumulative_counts = np.bincount(bins, minlength=shape[1]).cumsum()

        shares = self._cumulative_counts / len(values)
        can_differ = np.flatnonzero((shares > 0) & (shares < 1))
        cuts = {can_differ[np.abs(shares[can_differ] - cut).argmin()] for cut in _CUTS if len(can_differ)}
        squared_residuals = [np.bincount(blocks, (bins <= cut) - shares[cut]) ** 2 for cut in sorted(cuts)]
        self._noise = np.mean(squared_residuals, axis=0) if cuts else np.zeros(shape[0])

    def distance_and_error(self, chosen: sparse.csr_array) -> tuple[Floats, Floats]:
        """For each row of `chosen`, the distance between its blocks and the rest, and its standard error."""
        counts = chosen @ self._histograms
        of_chosen = (counts.toarray() if sparse.issparse(counts) else counts).cumsum(axis=1)
        of_rest = self._cumulative_counts - of_chosen
        n_chosen, n_rest = of_chosen[:, -1], of_rest[:, -1]
        distance = np.abs(of_chosen / n_chosen[:, None] - of_rest / n_rest[:, None]).max(axis=1)
        noise = chosen @ self._noise
        variance = noise / n_chosen**2 + (self._noise.sum() - noise) / n_rest**2
        return distance, np.sqrt(variance.clip(NEGLIGIBLE**2))


@lru_cache(maxsize=4)
def _permutations(n_chosen: int, n_blocks: int, seed: int) -> sparse.csr_array:
    """A batch of permutations, each as the blocks that it puts on the smaller side."""
    rng = np.random.default_rng([1, seed])
    chosen = [rng.choice(n_blocks, n_chosen, replace=False, shuffle=False) for _ in range(_BATCH)]
    return _selection(np.array(chosen), n_blocks)


def _selection(chosen: Indices, n_blocks: int) -> sparse.csr_array:
    """Rows of block numbers, as a matrix that has a 1 for each."""
    n_rows, n_chosen = chosen.shape
    row_starts = np.arange(n_rows + 1) * n_chosen
    return sparse.csr_array((np.ones(chosen.size), chosen.ravel(), row_starts), (n_rows, n_blocks))


def interval_of_share(flags: Flags, groups: Indices) -> Interval | None:
    """The 95% confidence interval of the share of N flags that are set; None for too few groups.

    It is Clopper and Pearson's at the effective number of cases, as elsewhere. The variance over the groups
    has a formula here, so that a million cases need no resamples.

    Example:
        >>> np.round(interval_of_share(np.ones(40, bool), groups=np.arange(40)), 3).tolist()
        [0.912, 1.0]
    """
    n_groups = np.count_nonzero(np.bincount(groups))
    if n_groups < FEWEST_GROUPS:
        return None
    share = float(flags.mean())
    variance = np.square(np.bincount(groups, flags - share)).sum() / len(flags) ** 2
    step = variance / (share * (1 - share)) if 0 < share < 1 else 1 / n_groups
    return bounds_of_count(share, (0, 1), max(step, 1 / len(flags)))
