"""Which pairs of methods a report tests, and whether the best method's lead is real."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from robustbench_med.analysis.comparisons import Comparison, PairTester, compare
from robustbench_med.analysis.means import Mean, compared_means, mean_of_all
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.stats.intervals import NEGLIGIBLE

MOST_FOR_ALL_PAIRS = 12  # methods. Pairs grow with the square of their number
Leads = Mapping[tuple[str, Condition, str], float]  # p-values by method, condition and metric


def comparisons_for_report(results: Results, reference: str | None) -> list[Comparison]:
    """Every pair or, with a `reference`, each method against it and each leader against its rivals."""
    metrics = [each for each in results.metrics.values() if each.has_interval and not each.family]
    comparisons = compare(results, [each.name for each in metrics], reference)
    if reference is not None:
        tester, means = PairTester(results), compared_means(results)
        overall: set[Condition | Mean] = {
            CLEAN,
            *means,
            *(each.conditions[0] for each in means if len(each.conditions) == 1),
        }
        for metric in metrics:
            comparisons += _of_leaders(tester, metric, reference, overall)
    return comparisons


def _of_leaders(
    tester: PairTester, metric: MetricInfo, reference: str, overall: set[Condition | Mean]
) -> list[Comparison]:
    """In each place, its best method against the next ones, until one is as good as a test can tell.

    In the `overall` places, where a report names every rival that is as good, it goes on to the last.
    """
    rivals: dict[str, dict[Condition | Mean, list[str]]] = defaultdict(dict)
    for place in tester.places:
        values = {
            method: value
            for method, own in tester.figures.items()
            if (value := mean_of_all(each.values[metric.name] for each in own[place].values())) is not None
        }
        if ranking := sorted(values, key=lambda method: metric.badness(values[method])):
            rivals[ranking[0]][place] = [each for each in ranking[1:] if each != reference]
    rivals.pop(reference, None)
    found = []
    for leader, by_place in rivals.items():
        tested: dict[str, dict[object, Comparison]] = {}
        for place, others in by_place.items():
            for other in others:
                if other not in tested:
                    tested[other] = {
                        c.condition or c.mean: c for c in tester.compare((leader, other), metric)
                    }
                found.append(comparison := tested[other][place.name if isinstance(place, Mean) else place])
                if comparison.p_holm in (None, 1) and place not in overall:
                    break
    return found


def leads_of(results: Results, comparisons: Sequence[Comparison]) -> Leads:
    """For the method that no other is ahead of, its largest corrected p-value against any of them."""
    p_values, behind = defaultdict(list), set()
    for each in comparisons:
        if (
            each.condition is None
            or each.difference is None
            or results.metrics[each.metric].ideal is not None
        ):
            continue
        if each.metric in results.unranked:
            continue
        first_is_ahead = results.metrics[each.metric].worse_sign * each.difference < 0
        ahead, other = (each.method, each.against) if first_is_ahead else (each.against, each.method)
        p_values[ahead, each.condition, each.metric].append(1.0 if each.p_holm is None else each.p_holm)
        behind.add((other, each.condition, each.metric))

    @cache
    def field(condition: Condition, metric: str) -> dict[str, float]:
        """Each method's value, signed so that the least is the best."""
        values = {
            m: mean_of_all(c.values[metric] for c in results.cells(m, condition)) for m in results.methods
        }
        return {
            m: results.metrics[metric].worse_sign * each for m, each in values.items() if each is not None
        }

    leads = {}
    for key, tests in p_values.items():
        rivals = field(*key[1:])
        is_settled = max(tests) == 1 or len(tests) == len(rivals) - 1
        if key not in behind and is_settled and rivals[key[0]] <= min(rivals.values()) + NEGLIGIBLE:
            leads[key] = max(tests)
    return leads
