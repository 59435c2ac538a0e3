"""Each fold's own figures in a pooled cell, which stand beside the pooled ones and widen the paired tests."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from robustbench_med.analysis.results import CellResult, Figures
from robustbench_med.core.classes import sorted_classes
from robustbench_med.core.storage import digest
from robustbench_med.formats.run import Cell
from robustbench_med.metrics.scoring import values_of
from robustbench_med.stats.folds import FoldValues


class FoldSpread(NamedTuple):
    """The mean of the folds' own values of a metric, and their sample standard deviation."""

    mean: float
    sd: float


def with_fold_values(result: CellResult, cell: Cell, bins: int) -> CellResult:
    """A cell's result with each fold's own values. That of a cell without folds stays as it is."""
    folds = sorted_classes(set(cell.folds))
    if len(folds) < 2:
        return result
    parts = [cell.of_fold(fold) for fold in folds]
    parts.sort(key=lambda part: min(part.ids))  # so that folds pair, whatever they are called
    layout = digest([sorted(part.ids) for part in parts])
    values = [_values(part, bins) for part in parts]
    by_fold = {
        key: FoldValues(np.array([of_fold.get(key) for of_fold in values], float), layout)
        for key in result.values
    }
    resamples = {key: replace(figure, by_fold=by_fold[key]) for key, figure in result.resamples.items()}
    return result.model_copy(update={"by_fold": by_fold, "resamples": resamples})


def _values(cell: Cell, bins: int) -> dict[str, float | None]:
    """The metrics of a cell's answered cases, without any resampling."""
    values: dict[str, float | None] = {}
    if cell.answered is not None:
        values["answered"] = float(cell.answered.mean())
        cell = cell.take(np.flatnonzero(cell.answered).tolist())
    if cell.ids:
        sample = cell.task.sample(cell.labels, cell.probabilities, cell.classes, cell.groups, bins)
        values |= values_of(sample, cell.task.declared_metrics())
    return values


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
