"""Each subgroup's figures, its gap to all the other images, and which subgroup is the worst."""

from collections.abc import Sequence

from robustbench_med.analysis.over_seeds import Estimate, over_seeds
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
        if first is None or second is None:
            return None
        interval = None
        if first.interval and second.interval:
            low, high = bounds_of_difference(
                (first.mean, first.interval), (second.mean, second.interval), looks=looks
            )
            interval = max(low, -widest_difference(metric.range)), min(high, widest_difference(metric.range))
        return cls(difference=first.mean - second.mean, interval=interval)

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


class SubgroupCell(Record):
    """One model or method on one subgroup, under one condition."""

    estimates: dict[str, Estimate]
    gaps: dict[str, Gap]  # to the rest, corrected for the number of subgroups and conditions
    worst_in: tuple[str, ...] = ()  # the metrics in which no other subgroup of its column is worse
    too_small: bool = False  # for an interval of the leading metrics


def subgroup_cells(
    results: Results, models: Sequence[ModelResults], condition: Condition
) -> dict[str, SubgroupCell]:
    """Each subgroup's figures, as the mean over these models. Only one with an interval can be the worst."""
    places = [place for place, each in enumerate(results.models) if any(each is model for model in models)]

    def estimates(part: Results) -> dict[str, Estimate]:
        cells = [part.models[place].cells[condition] for place in places]
        return over_seeds(cells, results.metrics, seen=any(cell.seen for cell in cells))

    own, rests = (
        {name: estimates(part) for name, part in each.items()} for each in (results.subgroups, results.rests)
    )
    gaps: dict[str, dict[str, Gap]] = {name: {} for name in own}
    worst: dict[str, list[str]] = {name: [] for name in own}
    for key, metric in results.metrics.items():
        judged = [name for name in rests if key in own[name] and own[name][key].interval]
        for name in rests:
            looks = max(1, len(judged)) * len(results.conditions)
            if metric.has_interval and (
                gap := Gap.between(own[name].get(key), rests[name].get(key), metric, looks)
            ):
                gaps[name][key] = gap
        for column in dict.fromkeys(map(_column_of, judged)):
            if len(rivals := [name for name in judged if _column_of(name) == column]) > 1:
                worst[max(rivals, key=lambda name: metric.badness(own[name][key].mean))].append(key)
    return {
        name: SubgroupCell(
            estimates=each,
            gaps=gaps[name],
            worst_in=tuple(worst[name]),
            too_small=not all(key in each and each[key].interval for key in results.headlines.leading),
        )
        for name, each in own.items()
    }


def _column_of(subgroup: str) -> str:
    return subgroup.partition("=")[0]
