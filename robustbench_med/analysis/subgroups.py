"""Each subgroup's figures, its gap to all the other images, and which subgroup is the worst."""

from collections.abc import Mapping, Sequence

from robustbench_med.analysis.over_seeds import Estimate, cell_estimates
from robustbench_med.analysis.results import ModelResults, Results
from robustbench_med.core.conditions import Condition
from robustbench_med.core.storage import Record
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.stats.intervals import Interval, bounds_of_difference, widest_difference


class Gap(Record):
    """A figure on some images, less the same on others. The two are not paired."""

    difference: float
    interval: Interval | None = None

    @classmethod
    def between(
        cls, first: Estimate | None, second: Estimate | None, metric: MetricInfo, looks: int = 1
    ) -> "Gap | None":
        """`first` less `second`; None if either is undefined.

        Args:
            looks: how many such gaps are looked at. The interval is widened so that all cover together.
        """
        if first is None or second is None:
            return None
        interval = None
        if first.interval and second.interval:
            low, high = bounds_of_difference(
                (first.mean, first.interval), (second.mean, second.interval), looks=looks
            )
            widest = widest_difference(metric.range)
            interval = max(low, -widest), min(high, widest)
        return cls(difference=first.mean - second.mean, interval=interval)


def clearly_lags(gap_interval: Interval | None, metric: MetricInfo) -> bool:
    """Whether the whole confidence interval of a subgroup's gap is on the worse side of zero."""
    return gap_interval is not None and all(metric.worse_sign * end > 0 for end in gap_interval)


class SubgroupCell(Record):
    """One model or method on one subgroup, under one condition."""

    estimates: dict[str, Estimate]
    gaps: dict[str, Gap]  # to the rest, corrected for the number of subgroups and conditions
    worst_in: tuple[str, ...] = ()  # the metrics in which no other subgroup of its column is worse
    too_small: bool = False  # for an interval of the leading metrics


def subgroup_cells(
    results: Results, models: Sequence[ModelResults], condition: Condition
) -> dict[str, SubgroupCell]:
    """Each subgroup's figures under one condition, as the mean over some of the results' models."""
    chosen = {id(model) for model in models}
    positions = [position for position, model in enumerate(results.models) if id(model) in chosen]

    def estimates_on(part: Results) -> dict[str, Estimate]:
        return cell_estimates(
            [part.models[position].cells[condition] for position in positions], results.metrics
        )

    inside = {name: estimates_on(part) for name, part in results.subgroups.items()}
    outside = {name: estimates_on(rest) for name, rest in results.rests.items()}
    gaps: dict[str, dict[str, Gap]] = {name: {} for name in inside}
    worst_in: dict[str, list[str]] = {name: [] for name in inside}
    for key, metric in results.testable_metrics.items():
        # Only a subgroup that is large enough for an interval counts as a look, or can be the worst.
        judged = {name: inside[name][key].mean for name in outside if _has_interval(inside[name], key)}
        looks = max(1, len(judged)) * len(results.conditions)
        for name in outside:
            gap = Gap.between(inside[name].get(key), outside[name].get(key), metric, looks)
            if gap:
                gaps[name][key] = gap
        # A subgroup in which a corruption is less noticed may just be less harmed by it.
        for name in [] if metric.needs_corruption else _worst_of_each_column(judged, metric):
            worst_in[name].append(key)
    return {
        name: SubgroupCell(
            estimates=estimates,
            gaps=gaps[name],
            worst_in=tuple(worst_in[name]),
            too_small=not all(_has_interval(estimates, key) for key in results.headlines.leading),
        )
        for name, estimates in inside.items()
    }


def _has_interval(estimates: Mapping[str, Estimate], key: str) -> bool:
    return key in estimates and estimates[key].interval is not None


def _worst_of_each_column(values: Mapping[str, float], metric: MetricInfo) -> list[str]:
    """Of subgroups named as `sex=male`, the worst of each column that has several."""
    by_column: dict[str, list[str]] = {}
    for name in values:
        by_column.setdefault(name.partition("=")[0], []).append(name)
    return [
        max(rivals, key=lambda name: metric.badness(values[name]))
        for rivals in by_column.values()
        if len(rivals) > 1
    ]
