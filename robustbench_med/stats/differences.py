"""Paired differences between methods, counting both test-set and seed variation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from robustbench_med.errors import InputError, unknown
from robustbench_med.metrics import METRICS, headline_kappa
from robustbench_med.runs.schema import corruptions_named
from robustbench_med.stats.bootstrap import RESAMPLED
from robustbench_med.stats.collection import Collection
from robustbench_med.stats.results import Condition, Measured, Row
from robustbench_med.stats.summaries import means_apart

Floats = NDArray[np.float64]
ALPHA = 0.05


class Estimates(NamedTuple):
    """A method's values of one metric: a row per seed, holding the value and then its resamples."""

    values: Floats
    seeds: tuple[int | None, ...]
    groups: int


def estimates(cells: Sequence[Measured], metric: str) -> Estimates:
    ordered = sorted(cells, key=lambda cell: cell.row["seed"] or 0)
    values = np.stack([cell.resamples[metric] for cell in ordered])
    return Estimates(values, tuple(cell.row["seed"] for cell in ordered), ordered[0].groups)


@dataclass(frozen=True)
class Difference:
    """The first mean less the second, with Student's t for its uncertainty."""

    first: float
    second: float
    error: float  # the standard error
    freedom: float
    counts_seeds: bool  # False if a side has one seed, whose variation is unknown

    @property
    def value(self) -> float:
        return self.first - self.second

    def margin(self, alpha: float = ALPHA) -> float:
        return float(stdtrit(self.freedom, 1 - alpha / 2) * self.error)

    def p_above(self, sign: int = 1) -> float:
        """The one-sided p-value against "sign × the true difference is at most 0"."""
        if abs(self.value) < 1e-12:
            return 1.0
        return float(stdtr(self.freedom, -sign * self.value / max(self.error, 1e-300)))

    @property
    def p(self) -> float:
        return min(1.0, 2 * min(self.p_above(1), self.p_above(-1)))


def difference(first: Estimates, second: Estimates, *, against_baseline: bool = False) -> Difference | None:
    """None where the metric is undefined. Seeds are paired if both sides have the same ones.

    `against_baseline` tests whether the first is like the second, so only the second's seeds say how much
    seeds vary. Otherwise damage that differs from seed to seed would pass for noise.
    """
    resampled = first.values.mean(0) - second.values.mean(0)
    if np.isnan(resampled[0]) or np.isnan(resampled).mean() > 0.025 or first.groups < 2:
        return None
    ours, theirs = first.values[:, 0], second.values[:, 0]
    by_seed = [ours - theirs] if first.seeds == second.seeds else [ours, theirs]
    parts = [(float(np.nanvar(resampled[1:])) * first.groups / (first.groups - 1), first.groups - 1)]
    if against_baseline:
        by_seed = [theirs * (1 + len(theirs) / len(ours)) ** 0.5]
    parts += [(float(each.var(ddof=1)) / len(each), len(each) - 1) for each in by_seed if len(each) > 1]
    return Difference(
        float(ours.mean()), float(theirs.mean()), *combined(parts), min(len(ours), len(theirs)) > 1
    )


def combined(parts: Sequence[tuple[float, int]]) -> tuple[float, float]:
    """The standard error and Satterthwaite's degrees of freedom of a sum of (variance, degrees) parts."""
    total, spread = (
        sum(variance for variance, _ in parts),
        sum(variance**2 / degrees for variance, degrees in parts),
    )
    return total**0.5, total**2 / spread if spread else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the given order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


def headline_metrics(ordinal: bool) -> list[str]:
    return ["accuracy", "macro_f1", headline_kappa(ordinal), "ece", "nll", "brier"]


def compare(
    collection: Collection,
    metrics: Sequence[str] | None = None,
    against: str | None = None,
    corruptions: Sequence[str] | None = None,
) -> list[Row]:
    """A row per pair of methods, metric and shared condition, and one for each mean of the corrupted ones."""
    methods = collection.methods
    if len(methods) < 2:
        raise InputError(f"There is nothing to compare: the runs hold {len(methods)} method(s).")
    if against is not None and against not in methods:
        raise unknown("method", against, methods)
    for metric in metrics or ():
        if metric not in RESAMPLED:
            raise unknown("metric with an interval", metric, RESAMPLED)
    pairs = [(later, earlier) for earlier, later in combinations(methods, 2)]
    if against is not None:
        pairs = [(method, against) for method in methods if method != against]
    chosen = metrics or headline_metrics(collection.manifests[0].protocol.ordinal)
    conditions = _among(collection.conditions, corruptions) if corruptions else collection.conditions
    return [row for pair in pairs for m in chosen for row in _compare_pair(collection, pair, m, conditions)]


def _among(conditions: Sequence[Condition], corruptions: Sequence[str]) -> list[Condition]:
    """Clean, and these corruptions. A name's last word may be left out, as in `evaluate`."""
    present, kept = list(dict.fromkeys(name for name, _ in conditions)), {"clean"}
    for name in corruptions:
        matches = corruptions_named(name, present)
        if len(matches) != 1:
            raise unknown("corruption", name, matches or present)
        kept.update(matches)
    return [condition for condition in conditions if condition[0] in kept]


def _compare_pair(
    collection: Collection, pair: tuple[str, str], metric: str, conditions: Sequence[Condition]
) -> list[Row]:
    sides = {
        condition: [estimates(cells, metric) for cells in both]
        for condition in conditions
        if all(both := [collection.seeds(method, condition) for method in pair])
    }
    found = {condition: difference(*both) for condition, both in sides.items()}
    adjusted = dict(
        zip(found, holm([1.0 if each is None else each.p for each in found.values()]), strict=True)
    )
    seen = {c for c in sides if any(collection.seeds(method, c)[0].row["seen"] for method in pair)}
    if len(corrupted := [condition for condition in sides if condition[0] != "clean"]) > 1:
        for name, members in means_apart(corrupted, collection.seen.__contains__).items():
            means = [
                side[0]._replace(values=np.mean([e.values for e in side], 0))
                for side in zip(*(sides[condition] for condition in members), strict=True)
            ]
            found[name, 0] = overall = difference(*means)
            adjusted[name, 0] = 1.0 if overall is None else overall.p
            if seen.intersection(members):
                seen.add((name, 0))
    rows = []
    for condition, each in found.items():
        row: Row = {
            "model": pair[0],
            "against": pair[1],
            "metric": metric,
            "corruption": condition[0],
            "severity": condition[1],
        }
        row |= dict.fromkeys(
            [
                "value",
                "against_value",
                "difference",
                "difference_low",
                "difference_high",
                "p",
                "p_holm",
                "better",
            ]
        )
        if each is not None:
            first_is_better = (each.value > 0) == METRICS[metric].higher_is_better
            row |= {
                "value": each.first,
                "against_value": each.second,
                "difference": each.value,
                "difference_low": each.value - each.margin(),
                "difference_high": each.value + each.margin(),
                "p": each.p,
                "p_holm": adjusted[condition],
                "better": pair[0 if first_is_better else 1] if adjusted[condition] < ALPHA else None,
            }
        rows.append(row | {"counts_seeds": each is not None and each.counts_seeds, "seen": condition in seen})
    return rows
