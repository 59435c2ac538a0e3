"""Which pairs of methods a report tests, and whether the best method's lead is significant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from robustbench_med.analysis.comparisons import Comparison, PairTester, compare, scope_key
from robustbench_med.analysis.means import Scope, compared_means, mean_of_all, tested_scope
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.stats.intervals import NEGLIGIBLE

MOST_FOR_ALL_PAIRS = 12  # methods. Pairs grow with the square of their number
Leads = Mapping[tuple[str, Condition, str], float]  # p-values by method, condition and metric


def metrics_with_leads(results: Results) -> list[MetricInfo]:
    """The metrics in which a report tests the methods: all that have a test, but those of single classes."""
    return [metric for metric in results.testable_metrics.values() if not metric.family]


def comparisons_for_report(results: Results, reference: str | None) -> list[Comparison]:
    """Every pair or, with a `reference`, each method against it and each leader against its rivals."""
    metrics = metrics_with_leads(results)
    comparisons = compare(results, [metric.name for metric in metrics], reference)
    if reference is not None:
        tester = PairTester(results)
        headline_scopes = {CLEAN, *map(tested_scope, compared_means(results))}
        for metric in metrics:
            comparisons += _leaders_against_rivals(tester, metric, reference, headline_scopes)
    return comparisons


def _leaders_against_rivals(
    tester: PairTester, metric: MetricInfo, reference: str, headline_scopes: set[Scope]
) -> Iterator[Comparison]:
    """In each scope, the best method against the next ones, until one is as good as a test can tell.

    In the `headline_scopes`, where a report names every rival that is as good, it goes on to the last.
    Pairs with the `reference` have been tested already.
    """
    rivals_by_leader: dict[str, dict[Scope, list[str]]] = defaultdict(dict)
    for scope in tester.scopes:
        ranking = _best_first(tester, scope, metric)
        if ranking and ranking[0] != reference:
            leader, *rivals = ranking
            rivals_by_leader[leader][scope] = [rival for rival in rivals if rival != reference]
    for leader, rivals_by_scope in rivals_by_leader.items():
        tests_by_rival: dict[str, dict[object, Comparison]] = {}
        for scope, rivals in rivals_by_scope.items():
            for rival in rivals:
                if rival not in tests_by_rival:
                    tests = tester.compare((leader, rival), metric)
                    tests_by_rival[rival] = {test.scope_key: test for test in tests}
                comparison = tests_by_rival[rival][scope_key(scope)]
                yield comparison
                if comparison.p_holm in (None, 1) and scope not in headline_scopes:
                    break


def _best_first(tester: PairTester, scope: Scope, metric: MetricInfo) -> list[str]:
    badness = {}
    for method, figures in tester.figures.items():
        value = mean_of_all(seed.values[metric.name] for seed in figures[scope].values())
        if value is not None:
            badness[method] = metric.badness(value)
    return sorted(badness, key=badness.__getitem__)


def leads_of(results: Results, comparisons: Sequence[Comparison]) -> Leads:
    """For the best method in each condition and metric, its largest corrected p-value against any other.

    There is no lead where a rival was left untested that might have a larger p-value, and none in a metric
    that has an ideal value or ranks no methods.
    """
    p_values_when_ahead, behind = defaultdict(list), set()
    for comparison in comparisons:
        metric, condition = results.metrics[comparison.metric], comparison.condition
        if condition is None or comparison.difference is None:
            continue
        if metric.ideal is not None or metric.name in results.unranked:
            continue
        winner, loser = comparison.against, comparison.method
        if metric.worse_sign * comparison.difference < 0:
            winner, loser = loser, winner
        p = 1.0 if comparison.p_holm is None else comparison.p_holm
        p_values_when_ahead[winner, condition, metric.name].append(p)
        behind.add((loser, condition, metric.name))

    @cache
    def badness_by_method(condition: Condition, key: str) -> dict[str, float]:
        badness = {}
        for method in results.methods:
            value = mean_of_all(cell.values[key] for cell in results.cells(method, condition))
            if value is not None:
                badness[method] = results.metrics[key].badness(value)
        return badness

    leads = {}
    for (method, condition, key), p_values in p_values_when_ahead.items():
        if (method, condition, key) in behind:
            continue
        badness = badness_by_method(condition, key)
        is_settled = max(p_values) == 1 or len(p_values) == len(badness) - 1
        if is_settled and badness[method] <= min(badness.values()) + NEGLIGIBLE:
            leads[method, condition, key] = max(p_values)
    return leads
