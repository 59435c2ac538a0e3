"""Where conformal sets cover less than they promised: the one rule behind every such mark."""

from typing import NamedTuple

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Scope
from robustbench_med.analysis.results import Results
from robustbench_med.formats.decision import ConformalSets
from robustbench_med.stats.intervals import Interval


class Shortfall(NamedTuple):
    """A coverage whose whole confidence interval lies below the one that was asked for."""

    class_name: str | None  # None for all the cases
    coverage: float


def promise_of(results: Results) -> ConformalSets | None:
    """What all the models' sets were fixed for. None without sets, and for a results.csv, which lacks it."""
    return next((model.decision.conformal for model in results.models if model.decision), None)


def coverage_keys(results: Results) -> dict[str | None, str]:
    """The key of each class's coverage, after that of all the cases under None. Empty without sets."""
    return {
        metric.class_name: key
        for key, metric in results.metrics.items()
        if (metric.family or key) == "coverage"
    }


def falls_short(interval: Interval | None, promise: ConformalSets | None) -> bool:
    """Whether a coverage is shown to be too low. A value below the promise may be the test set's luck.

    Example:
        >>> promise = ConformalSets(coverage=0.9)
        >>> falls_short((0.80, 0.88), promise), falls_short((0.70, 0.93), promise)
        (True, False)
    """
    return promise is not None and interval is not None and interval[1] < promise.coverage


def shortfalls(analysis: Analysis, method: str, scope: Scope) -> dict[str, Shortfall]:
    """A method's coverages that fall short under a condition or in a mean, by key."""
    promise, found = promise_of(analysis.results), {}
    for class_name, key in coverage_keys(analysis.results).items():
        estimate = analysis.estimate(method, scope, key)
        if estimate and falls_short(estimate.interval, promise):
            found[key] = Shortfall(class_name, estimate.mean)
    return found
