"""Compares methods in pairs, under each condition and in the means."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from robustbench_med.analysis.differences import ALPHA, BySeed, Difference, difference
from robustbench_med.analysis.means import Mean, compared_means, mean_of_all
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import Condition, StoredCondition, match_corruption
from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.storage import Record
from robustbench_med.metrics.registry import MetricInfo, metrics_named
from robustbench_med.stats.corrections import holm
from robustbench_med.stats.intervals import Interval


class Comparison(Record):
    """One method less another in one metric, under a condition or in a mean. None is undefined."""

    method: str
    against: str
    metric: str
    condition: StoredCondition | None = None
    mean: str | None = None  # the name of the mean, in place of a condition
    value: float | None = None
    against_value: float | None = None
    interval: Interval | None = None  # of the difference
    p: float | None = None  # None where the test set is too small for a test
    p_holm: float | None = None  # corrected over the pair's conditions; a mean is a single test
    better: str | None = None  # the method that is significantly better
    counts_seeds: bool = False
    too_few_seeds: bool = False  # these models differ, but their seeds vary too much to say so of the methods
    seen: bool = False
    adapted: bool = False  # either method
    disagreement: float | None = None  # the share of images that a model of each decides differently

    @property
    def difference(self) -> float | None:
        return None if self.value is None or self.against_value is None else self.value - self.against_value


def by_seed(results: Results, method: str, under: Condition | Mean) -> BySeed:
    """A method's figures for each of its seeds; empty unless every seed has the condition.

    A seed's key is its training, where that is known and is its alone. A seed's number pairs nothing.
    """
    models = sorted(results.methods.get(method, []), key=lambda model: model.seed or 0)
    if isinstance(under, Condition) and not results.cells(method, under):
        return {}
    trainings = [model.training for model in models]
    known = None not in trainings and len(set(trainings)) == len(trainings)
    return {
        model.training if known else object(): under.of(model)
        if isinstance(under, Mean)
        else model.cells[under]
        for model in models
    }


def compare(
    results: Results,
    metrics: Iterable[str] = (),
    against: str | None = None,
    conditions: Sequence[Condition] | None = None,
) -> list[Comparison]:
    """Every pair of methods, or each with `against`, in the headline metrics unless others are named."""
    methods = list(results.methods)
    if len(methods) < 2:
        raise InputError(f"There is nothing to compare: the runs hold {len(methods)} method(s).")
    if (asked := against) is not None and (against := results.method_named(asked)) is None:
        raise unknown("method", asked, methods)
    testable = {key: each for key, each in results.metrics.items() if each.has_interval}
    chosen = metrics_named(list(metrics) or results.headlines.compared, testable, "metric with an interval")
    pairs = [(later, earlier) for earlier, later in combinations(methods, 2)]
    if against is not None:
        pairs = [(method, against) for method in methods if method != against]
    tester = PairTester(results, conditions)
    return [row for pair in pairs for metric in chosen for row in tester.compare(pair, metric)]


class PairTester:
    """Tests any pair of the results' methods, under each condition and in the means."""

    def __init__(self, results: Results, conditions: Sequence[Condition] | None = None) -> None:
        self._results, self._conditions = results, conditions or results.conditions
        self.places: list[Condition | Mean] = [*self._conditions, *means_to_test(results, conditions)]
        self.figures = {
            m: {place: by_seed(results, m, place) for place in self.places} for m in results.methods
        }
        self._disagreements: dict[tuple[str, str], dict[Condition, float | None]] = {}

    def compare(self, pair: tuple[str, str], metric: MetricInfo) -> Iterator[Comparison]:
        if pair not in self._disagreements:  # only the last pair's are kept
            self._disagreements = {pair: {c: _disagreement(self._results, pair, c) for c in self._conditions}}
        return _compare_pair(self._results, self.figures, pair, metric, self._disagreements[pair])


def _disagreement(results: Results, pair: tuple[str, str], condition: Condition) -> float | None:
    """The share of images on which any decision of two methods differs, as the mean over pairs of seeds."""
    ours, theirs = (
        [
            np.frombuffer(cell.decisions, np.int16).reshape(results.basis.n, -1)
            for cell in results.cells(method, condition)
            if cell.decisions
        ]
        for method in pair
    )
    return mean_of_all(float((first != second).any(axis=1).mean()) for first, second in product(ours, theirs))


def means_to_test(results: Results, conditions: Sequence[Condition] | None = None) -> list[Mean]:
    """The means that get a test of their own. With one corrupted condition, its test is the mean's."""
    corrupted = [each for each in conditions or results.conditions if not each.is_clean]
    return compared_means(results, conditions) if len(corrupted) > 1 else []


def conditions_named(results: Results, corruptions: Iterable[str]) -> list[Condition]:
    """Clean, and these corruptions' conditions. A name may be short, as in `evaluate`."""
    present, kept = list(dict.fromkeys(each.corruption for each in results.conditions)), set()
    for name in corruptions:
        if (found := match_corruption(name, present)) is None:
            raise unknown("corruption", name, present)
        kept.add(found)
    return [each for each in results.conditions if each.is_clean or each.corruption in kept]


def _compare_pair(
    results: Results,
    figures: Mapping[str, Mapping[Condition | Mean, BySeed]],
    pair: tuple[str, str],
    metric: MetricInfo,
    disagreements: Mapping[Condition, float | None],
) -> Iterator[Comparison]:
    ours, theirs = figures[pair[0]], figures[pair[1]]
    found = {at: difference(ours[at], theirs[at], metric.name) for at in ours if ours[at] and theirs[at]}
    p_values = _corrected({at: each.p if each else 1.0 for at, each in found.items()})
    of_models = _corrected({at: each.of_these_models().p if each else 1.0 for at, each in found.items()})
    models = [*results.methods[pair[0]], *results.methods[pair[1]]]
    for at, each in found.items():
        conditions = at.conditions if isinstance(at, Mean) else (at,)
        yield Comparison.model_validate(
            {"method": pair[0], "against": pair[1], "metric": metric.name}
            | ({"mean": at.name} if isinstance(at, Mean) else {"condition": at})
            | {"seen": any(model.cells[condition].seen for model in models for condition in conditions)}
            | {"adapted": any(model.adapted for model in models)}
            | {"disagreement": mean_of_all(disagreements[condition] for condition in conditions)}
            | {"too_few_seeds": of_models[at] < ALPHA <= p_values[at]}
            | (_outcome(each, p_values[at], pair, metric) if each else {})
            | ({"better": None} if metric.name in results.unranked else {})
        )


def _corrected(p_values: dict[Condition | Mean, float]) -> dict[Condition | Mean, float]:
    """Correct over the single conditions. Each mean is a test of its own."""
    singles = [at for at in p_values if isinstance(at, Condition)]
    return p_values | dict(zip(singles, holm([p_values[at] for at in singles]), strict=True))


def _outcome(
    found: Difference, p_holm: float, pair: tuple[str, str], metric: MetricInfo
) -> dict[str, object]:
    outcome: dict[str, object] = {"value": found.first, "against_value": found.second}
    if found.uncertainty:
        leader: str | None = (
            pair[0] if metric.badness(found.first) < metric.badness(found.second) else pair[1]
        )
        if metric.ideal is not None and (found.first - metric.ideal) * (found.second - metric.ideal) < 0:
            leader = None  # they differ, but that does not tell which is nearer to an ideal between them
        outcome |= {"interval": found.interval, "p": found.p, "p_holm": p_holm}
        outcome |= {"better": leader if p_holm < ALPHA else None, "counts_seeds": found.counts_seeds}
    return outcome
