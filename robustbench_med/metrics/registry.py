"""The registry of metrics, and the checked input that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

DEFAULT_BINS = 15


@dataclass(frozen=True)
class Sample:
    """N rows of probabilities over the C declared classes, and their labels as class indices."""

    probabilities: NDArray[np.float64]
    labels: NDArray[np.int64]
    bins: int = DEFAULT_BINS

    @cached_property
    def predicted(self) -> NDArray[np.int64]:
        """The most probable class; the first of them in a tie."""
        return np.asarray(self.probabilities.argmax(axis=1), dtype=np.int64)

    @cached_property
    def confidence(self) -> NDArray[np.float64]:
        return np.asarray(self.probabilities.max(axis=1))

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.predicted == self.labels)

    @cached_property
    def one_hot(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels[:, None] == np.arange(self.probabilities.shape[1]))

    @cached_property
    def confusion(self) -> NDArray[np.float64]:
        """C×C counts: a row per label, a column per prediction."""
        classes = self.probabilities.shape[1]
        counts = np.bincount(self.labels * classes + self.predicted, minlength=classes**2)
        return counts.reshape(classes, classes).astype(np.float64)


MetricFunction = Callable[[Sample], float | None]


@dataclass(frozen=True)
class Metric:
    function: MetricFunction  # returns None where the metric is undefined
    title: str
    higher_is_better: bool


METRICS: dict[str, Metric] = {}


def metric(title: str, *, higher_is_better: bool) -> Callable[[MetricFunction], MetricFunction]:
    """Register a metric under its function's name, which is also its JSON key."""

    def register(function: MetricFunction) -> MetricFunction:
        METRICS[function.__name__] = Metric(function, title, higher_is_better)
        return function

    return register


def headline_kappa(ordinal: bool) -> str:
    """The agreement metric to lead with: QWK means something only where classes have an order."""
    return "qwk" if ordinal else "kappa"
