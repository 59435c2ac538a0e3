"""Each fold's own figures in a pooled cell, which stand beside the pooled ones and widen the paired tests."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from robustbench_med.analysis.results import CellResult, Figures
from robustbench_med.core.storage import digest
from robustbench_med.formats.run import Cell
from robustbench_med.metrics.scoring import defined
from robustbench_med.stats.folds import FoldValues
from robustbench_med.stats.intervals import Resampled


class FoldSpread(NamedTuple):
    """The mean of the folds' own values of a metric, and their sample standard deviation."""

    mean: float
    sd: float


class FoldRows(NamedTuple):
    """Which of a pooled cell's cases are in which fold.

    Attributes:
        rows: each fold's rows. The folds go by their first ids, so that they pair whatever they are called.
        layout: a digest of the folds' ids.
    """

    rows: list[list[int]]
    layout: str

    @classmethod
    def of(cls, cell: Cell) -> "FoldRows | None":
        """The folds of a cell; None unless it has several."""
        by_fold = defaultdict(list)
        for row in sorted(range(len(cell.folds)), key=cell.ids.__getitem__):
            by_fold[cell.folds[row]].append(row)
        rows = list(by_fold.values())
        return cls(rows, digest([[cell.ids[row] for row in own] for own in rows])) if len(rows) > 1 else None


def with_fold_values(
    result: CellResult, folds: FoldRows | None, figures_of: Callable[[list[int]], Mapping[str, Resampled]]
) -> CellResult:
    """A cell's result with each fold's own values of some metrics. Without folds, it stays as it is.

    Args:
        figures_of: computes those metrics on one fold's rows. It need not resample.
    """
    if folds is None:
        return result
    of_folds = [figures_of(rows) for rows in folds.rows]
    by_fold = {
        key: FoldValues(np.array([defined(figures[key].value) for figures in of_folds], float), folds.layout)
        for key in of_folds[0]
    }
    resamples = {
        key: replace(figure, by_fold=by_fold.get(key, figure.by_fold))
        for key, figure in result.resamples.items()
    }
    return result.model_copy(update={"by_fold": result.by_fold | by_fold, "resamples": resamples})


def spread_over_folds(seeds: Sequence[Figures], key: str) -> FoldSpread | None:
    """The mean and deviation of a metric over the folds; None without folds, or if any has no value.

    Args:
        seeds: each seed's figures. A fold's value is its mean over the seeds, if they have the same folds.
            Otherwise every fold of every seed counts as one.
    """
    of_seeds = [seed.by_fold[key] for seed in seeds if key in seed.by_fold]
    if len(of_seeds) < len(seeds):
        return None
    if len({folds.layout for folds in of_seeds}) == 1:
        values = np.mean([folds.values for folds in of_seeds], axis=0)
    else:
        values = np.concatenate([folds.values for folds in of_seeds])
    return None if np.isnan(values).any() else FoldSpread(fmean(values), stdev(values.tolist()))
