"""A method's figures: the mean over its seeds, with an interval over test sets and seeds."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from robustbench_med.analysis.differences import ALPHA, Uncertainty, sampling_variance, seed_variance
from robustbench_med.analysis.results import Figures
from robustbench_med.core.storage import Record
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.stats.intervals import Interval, Resampled


class Estimate(Record):
    """One figure of a method."""

    mean: float
    sd: float | None = None  # the sample's, over seeds; None for one seed
    interval: Interval | None = None  # 95%
    lead_p: float | None = None  # if it is the best: its largest corrected p-value against another method
    seen: bool = False  # the method met the corruption in training or calibration

    @property
    def leads(self) -> bool:
        """Whether it is significantly better than every other method."""
        return self.lead_p is not None and self.lead_p < ALPHA


def estimate(values: Sequence[float | None], *, seen: bool = False) -> Estimate | None:
    """The mean and standard deviation of the seeds' values; None if any is undefined."""
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    return Estimate(mean=fmean(known), sd=stdev(known) if len(known) > 1 else None, seen=seen)


def over_seeds(
    seeds: Sequence[Figures], metrics: Mapping[str, MetricInfo], *, seen: bool
) -> dict[str, Estimate]:
    """Each figure that every seed defines, by key."""
    estimates = {}
    for key in seeds[0].values:
        if found := estimate([each.values[key] for each in seeds], seen=seen):
            interval = _interval(seeds, metrics[key]) if key in metrics else None
            estimates[key] = found.model_copy(update={"interval": interval})
    return estimates


def _interval(seeds: Sequence[Figures], metric: MetricInfo) -> Interval | None:
    """The interval of the seeds' mean over test sets, widened by as much as seeds add to Student's margin.

    A results.csv has no resamples, so there it is the mean of the seeds' bounds, over test sets alone.
    """
    key = metric.name
    if len(seeds) == 1 or key not in seeds[0].resamples:
        if not all(key in each.intervals for each in seeds):
            return None
        return fmean(each.intervals[key][0] for each in seeds), fmean(
            each.intervals[key][1] for each in seeds
        )
    parts = [each.resamples[key] for each in seeds]
    if (interval := (mean := Resampled.mean(parts)).interval()) is None:
        return None
    of_test_set, of_seeds = sampling_variance(mean), seed_variance([each.values[0] for each in parts])
    alone = Uncertainty.of_sum([of_test_set]).margin()
    wider = max(0.0, Uncertainty.of_sum([of_test_set, *of_seeds]).margin() - alone)
    lowest, highest = metric.range
    return max(-math.inf if lowest is None else lowest, interval[0] - wider), min(
        math.inf if highest is None else highest, interval[1] + wider
    )
