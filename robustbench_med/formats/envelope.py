"""What a run keeps of a search for an envelope: the limits, each level that was tried, and the result."""

import math
from collections.abc import Sequence

from robustbench_med.core.conditions import Condition, ConditionKey
from robustbench_med.core.storage import Record
from robustbench_med.metrics.limits import Limit
from robustbench_med.stats.intervals import Interval
from robustbench_med.stats.level_search import Outcome

SEVERITY, SIGMA = "severity", "σ"  # stand for the units of a benchmark's corruption and of the Gaussian sweep


class Reading(Record):
    """One model's figures at one level, for the metrics that have a limit."""

    level: float
    condition: ConditionKey  # clean, at the level that changes nothing
    values: dict[str, float | None]  # None is undefined
    intervals: dict[str, Interval]  # 95%, where the data can give one
    collapsed: bool = False  # nearly every prediction is one class

    def worse_bound(self, limit: Limit) -> float | None:
        """The end of the confidence interval that is nearer to breaking a limit; None without an interval."""
        low, high = self.intervals.get(limit.metric, (None, None))
        return high if limit.kind == "max" else low

    def outcome(self, limits: Sequence[Limit]) -> Outcome:
        """How these figures fare against the limits. One that is undefined meets none."""
        bounds = {limit: self.worse_bound(limit) for limit in limits}
        values = {limit: self.values[limit.metric] for limit in limits}
        margins = tuple(math.nan if value is None else limit.margin(value) for limit, value in values.items())
        bounds_pass = all(
            bound is not None and not limit.is_broken_by(bound) for limit, bound in bounds.items()
        )
        return Outcome(bounds_pass and all(margin >= 0 for margin in margins), margins)


class Envelope(Record):
    """How far into one corruption one model meets all of some limits.

    Attributes:
        model: its name in the run.
        seed: of its training.
        viewed_as: its name under the views of the search, such as `net+temperature`.
        decision: how it decided under those views, in words. It is empty for the most probable class.
        view_options: those views, as they are typed.
        unit: of the levels: a fault's own, `SEVERITY` or `SIGMA`.
        readings: at every level that was tried, rising from that of clean images.
        holds_to: the level up to which the worse confidence bounds meet the limits. None if those of the
            clean images do not.
        crosses_at: the level at which an estimate reaches its limit. None if one is beyond it when clean.
        holds_to_at_least: the highest level passed, so the true `holds_to` may be any higher.
        crosses_at_at_least: no estimate reached its limit, so `crosses_at` is just the highest level.
        seen: the model met the corruption in training or calibration.
        misaligned: the corruption moves the image, while its mask stays.
    """

    model: str
    seed: int | None
    viewed_as: str
    decision: str
    view_options: str
    corruption: str
    unit: str
    limits: tuple[Limit, ...]
    readings: tuple[Reading, ...]
    holds_to: float | None
    crosses_at: float | None
    holds_to_at_least: bool
    crosses_at_at_least: bool
    seen: bool = False
    misaligned: bool = False

    @property
    def clean(self) -> Reading:
        return self.readings[0]

    @property
    def conditions(self) -> list[Condition]:
        return [reading.condition for reading in self.readings]

    @property
    def metrics(self) -> list[str]:
        """The keys of the metrics that have a limit."""
        return list(dict.fromkeys(limit.metric for limit in self.limits))

    @property
    def crossed_limit(self) -> Limit | None:
        """The limit that an estimate breaks at the lowest level; None if all are met throughout."""
        for reading in self.readings:
            margins = reading.outcome(self.limits).margins
            for limit, margin in zip(self.limits, margins, strict=True):
                if not margin >= 0:
                    return limit
        return None

    @property
    def collapses_from(self) -> float | None:
        """The lowest level, of those tried within `holds_to`, at which nearly all predictions are alike."""
        if self.holds_to is None:
            return None
        within = (reading for reading in self.readings if reading.level <= self.holds_to)
        return next((reading.level for reading in within if reading.collapsed), None)
