"""Gathers two methods' seeds for the paired test of `stats.differences`."""

from collections.abc import Callable, Hashable, Mapping

from robustbench_med.analysis.means import Mean, Scope
from robustbench_med.analysis.results import Figures, Results
from robustbench_med.core.conditions import Condition
from robustbench_med.stats.differences import Difference, paired_difference
from robustbench_med.stats.intervals import Resampled

# A method's figures of one scope, for each seed. Two methods' seeds have the same key only if their
# trainings share something.
BySeed = Mapping[Hashable, Figures]


def by_seed(results: Results, method: str, scope: Scope) -> BySeed:
    """A method's figures for each of its seeds; empty unless every seed has the condition.

    A seed's key is its training, where that is known and is its alone. A seed's number pairs nothing.
    """
    if isinstance(scope, Condition) and not results.cells(method, scope):
        return {}
    models = sorted(results.methods.get(method, []), key=lambda model: model.seed or 0)
    trainings = [model.training for model in models]
    are_distinct = None not in trainings and len(set(trainings)) == len(trainings)
    figures: dict[Hashable, Figures] = {}
    for model in models:
        key = model.training if are_distinct else object()
        figures[key] = scope.of(model) if isinstance(scope, Mean) else model.cells[scope]
    return figures


def difference(
    first: BySeed,
    second: BySeed,
    metric: str,
    transform: Callable[[Resampled], Resampled] = lambda resampled: resampled,
) -> Difference | None:
    """The first method less the second in a metric; None where that is undefined for any seed.

    Args:
        first, second: each method's seeds, which are paired if both have the same keys.
        metric: the metric's key.
        transform: turns each seed's metric into what is compared, such as its distance from an ideal.
    """
    seeds_are_paired = first.keys() == second.keys()
    second_order = first if seeds_are_paired else second
    return paired_difference(
        [transform(figures.resamples[metric]) for figures in first.values()],
        [transform(second[seed].resamples[metric]) for seed in second_order],
        seeds_are_paired=seeds_are_paired,
    )
