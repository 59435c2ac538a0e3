"""How a metric is declared, and the registry of those that are."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from robustbench_med.core.errors import unknown
from robustbench_med.core.storage import Record
from robustbench_med.stats.intervals import UNEQUAL_ERRORS, IntervalRule, Range

# A task's sample → a number, or a row of numbers, for each image.
Statistic = Callable[[Any], ArrayLike]
F = TypeVar("F", bound=Callable[..., Any])


class MetricInfo(Record):
    """All that a reader of results needs to know of a metric."""

    name: str  # its JSON key
    title: str  # for the head of a column
    words: str
    higher_is_better: bool
    range: Range
    has_interval: bool
    ideal: float | None = None  # the best value, if that is not an end of the range
    tolerance: float | None = None  # if set, the gate watches the metric unasked
    floor_key: str | None = None  # the JSON key of what a perfect model would score on so few images
    family: str | None = None  # `recall` for `recall_mel`
    class_name: str | None = None

    @property
    def heading(self) -> str:
        """The title, with an arrow that points the better way."""
        return f"{self.title} {self.arrow}"

    @property
    def arrow(self) -> str:
        return f"→ {self.ideal:g}" if self.ideal is not None else "↑" if self.higher_is_better else "↓"

    def badness(self, value: float) -> float:
        """A number by which values are ranked: the least is the best."""
        return self.worse_sign * value if self.ideal is None else abs(value - self.ideal)

    @property
    def worse_sign(self) -> int:
        """The sign of a change for the worse."""
        return -1 if self.higher_is_better else 1


class Metric(MetricInfo):
    """A metric's declaration. See `metric` for the fields."""

    function: Callable[..., Any]
    sums: tuple[Statistic, ...]
    interval: IntervalRule
    per_class: bool
    rests_on: Callable[[Any], Any] | None
    mean_of: Callable[..., Any] | None
    worst_case: Callable[[Any], Any] | None
    floor: Callable[[Any], float] | None
    tasks: tuple[str, ...]
    explanation: str = ""

    @property
    def meaning(self) -> str:
        """What the metric measures, for a reader who is new to it."""
        return self.explanation or (self.function.__doc__ or "").strip().partition("\n")[0]

    def for_classes(self, classes: Sequence[str]) -> list["Metric"]:
        """The metric of each class or, if it is not one per class, just itself."""
        if not self.per_class:
            return [self]
        return [
            self.model_copy(
                update={
                    "name": f"{self.name}_{name}",
                    "title": f"{self.title} {name}",
                    "words": f"{self.words} of {name}",
                    "family": self.name,
                    "class_name": name,
                }
            )
            for name in classes
        ]


METRICS: dict[str, Metric] = {}  # by their functions' names, which are the keys of most


def metric(
    title: str,
    words: str,
    *,
    higher_is_better: bool,
    range: Range = (0, 1),
    sums: Sequence[Statistic] = (),
    interval: IntervalRule = UNEQUAL_ERRORS,
    per_class: bool = False,
    rests_on: Callable[[Any], ArrayLike] | None = None,
    mean_of: Callable[..., Any] | None = None,
    worst_case: Callable[[Any], ArrayLike] | None = None,
    floor: Callable[[Any], float] | None = None,
    tolerance: float | None = None,
    tasks: Sequence[str] = ("classification", "operating-point"),
    ideal: float | None = None,
    explanation: str = "",
    name: str | None = None,
) -> Callable[[F], F]:
    """Declare a metric under its function's name, which is also its JSON key.

    Args:
        range: its least and greatest possible values, which shape its interval. None is unbounded.
        sums: statistics of single images. The function gets the sum of each over the images, with a row for
            the test set and one for each resample, and returns a value per row; NaN is undefined. That gives
            the metric an interval, a paired test and a gate tolerance. Without `sums`, the function gets the
            sample and returns one number.
        per_class: the function returns a column per class, and the keys are `<name>_<class>`.
        rests_on: for a metric of each class, or a mean over classes, the number of groups of each class.
            A class with too few gets no interval, and nor does a mean over it.
        mean_of: for a mean over classes, the function of the same sums that gives each class's value.
        worst_case: how far the value would worsen if one more lesion or patient were wholly missed. Its
            interval then allows for such misses, even in a test set that has none.
        floor: what a perfect model would score on this sample, where that is not the end of the range.
        tolerance: the worsening that the gate allows by default. Without one it is watched only if asked.
        ideal: its best value, if it can be too high and too low. The gate watches the distance from it.
        explanation: for a report's readers, where the first line of the docstring is too technical.
        name: its key, if another task has a metric of that name, or it is both per class and a mean.
    """

    def register(function: F) -> F:
        key = name or function.__name__
        METRICS[function.__name__] = Metric(
            name=key,
            title=title,
            words=words,
            higher_is_better=higher_is_better,
            range=range,
            has_interval=bool(sums),
            tolerance=tolerance,
            floor_key=f"{key}_floor" if floor else None,
            function=function,
            sums=tuple(sums),
            interval=interval,
            per_class=per_class,
            rests_on=rests_on,
            mean_of=mean_of,
            worst_case=worst_case,
            floor=floor,
            tasks=tuple(tasks),
            explanation=explanation,
            ideal=ideal,
        )
        return function

    return register


def declared_for(task: str) -> list[Metric]:
    """A task's metrics in the order of their keys: those of each class come last."""
    return sorted((each for each in METRICS.values() if task in each.tasks), key=lambda each: each.per_class)


def metrics_named(names: Iterable[str], known: Mapping[str, MetricInfo], kind: str) -> list[MetricInfo]:
    """The known metrics that a user names. `recall` stands for that of every class, as it has no mean."""
    chosen: dict[str, MetricInfo] = {}
    for name in names:
        family = {key: each for key, each in known.items() if each.family == name}
        if not (matches := {name: known[name]} if name in known else family):
            raise unknown(kind, name, known)
        chosen |= matches
    return list(chosen.values())
