"""The limits that a user sets on metrics, for a gate or an envelope."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

from robustbench_med.core.errors import InputError
from robustbench_med.metrics.registry import MetricInfo, metrics_named


@dataclass(frozen=True)
class Limit:
    """The most or the least that a metric may be."""

    kind: Literal["max", "min"]
    metric: str
    number: float

    def is_broken_by(self, value: float) -> bool:
        return value > self.number if self.kind == "max" else value < self.number

    def margin(self, value: float) -> float:
        """By how much a value meets the limit. It is negative if the value breaks it."""
        return self.number - value if self.kind == "max" else value - self.number


def limits_of(maxima: Sequence[tuple[str, float]], minima: Sequence[tuple[str, float]]) -> list[Limit]:
    """The limits of --max and --min, each of which gives pairs of a metric and a number."""
    return [*(Limit("max", *pair) for pair in maxima), *(Limit("min", *pair) for pair in minima)]


def check_finite(numbers: Sequence[tuple[str, float]]) -> None:
    """Refuse a limit or a tolerance that is no finite number. Each is paired with its metric."""
    for metric, number in numbers:
        if not (isinstance(number, Real) and math.isfinite(number)):
            raise InputError(f"A limit or tolerance for {metric} must be a finite number, not {number!r}.")


def with_their_metrics(limits: Sequence[Limit], known: Mapping[str, MetricInfo]) -> dict[Limit, MetricInfo]:
    """Each limit with its metric, among those that some results have. One on `recall` holds for every class.

    An unknown metric is refused, and so is a limit that no model could break.
    """
    named = {
        replace(limit, metric=metric.name): metric
        for limit in limits
        for metric in metrics_named([limit.metric], known, "metric")
    }
    for limit, metric in named.items():
        _check_is_in_range(limit, metric)
    return named


def _check_is_in_range(limit: Limit, metric: MetricInfo) -> None:
    """Refuse a limit that no model could break, as one that is meant in percent."""
    lowest, highest = metric.range
    worst = highest if limit.kind == "max" else lowest
    if worst is not None and limit.number != worst and not limit.is_broken_by(worst):
        raise InputError(
            f"--{limit.kind} {limit.metric}={limit.number:g} can never fail, since it cannot pass "
            f"{worst:g}. Give a share, not a percentage."
        )
