"""The one definition of a mean under corruption: over severities, then over a benchmark's corruptions.

The Gaussian sweep is in no benchmark's mean. A mean is over conditions that all the models have.
Acquisition faults count as one benchmark, whatever their modality, so a suite has one mean. Metrics are
averaged, and never levels. A fault's harmless level, and those that a search chose, are left out.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from robustbench_med.analysis.results import Figures, ModelResults, Results, intervals_of
from robustbench_med.core import names
from robustbench_med.core.conditions import SWEEP, Condition, StoredCondition
from robustbench_med.core.errors import listing, warn
from robustbench_med.core.storage import Record
from robustbench_med.stats.folds import FoldValues
from robustbench_med.stats.intervals import Resampled

Kind = Literal["mean", "mean-unseen", "mean-seen"]
IMAGENET_C, OTHERS = "imagenet-c", "other"  # where they stand beside a list of MedMNIST-C
FAULTS = "faults"  # the acquisition faults, where they stand beside other corruptions
LEFT_OUT_LEVELS = "No mean includes a fault's harmless level, or a level that a search chose."


class Mean(Record):
    """The conditions that are averaged."""

    conditions: tuple[StoredCondition, ...]
    benchmark: str = ""  # see `benchmark_of`, or the Gaussian sweep; empty for the mean of all corruptions
    kind: Kind = "mean"  # of all its corruptions, or of those that no model, or some model, has seen

    @property
    def name(self) -> str:
        """Such as `mean` or `dermamnist/mean-unseen`."""
        return f"{self.benchmark}/{self.kind}".lstrip("/")

    @property
    def by_corruption(self) -> dict[str, list[Condition]]:
        """The severities of each corruption."""
        severities: dict[str, list[Condition]] = {}
        for condition in self.conditions:
            severities.setdefault(condition.corruption, []).append(condition)
        return severities

    def of(self, model: ModelResults) -> Figures:
        """A model's mean of each metric. It is undefined if any figure that goes into it is."""
        of_corruptions = [
            _averaged([model.cells[condition] for condition in severities])
            for severities in self.by_corruption.values()
        ]
        mean = _averaged(of_corruptions)
        return mean.model_copy(update={"intervals": intervals_of(mean.resamples)})

    def seen_by(self, model: ModelResults) -> bool:
        """Whether the model met any of these corruptions in training or calibration."""
        return any(model.cells[condition].seen for condition in self.conditions)


Scope = Condition | Mean  # what a figure is of: one condition, or a mean over several


def conditions_in(scope: Scope) -> tuple[Condition, ...]:
    return scope.conditions if isinstance(scope, Mean) else (scope,)


def tested_scope(scope: Scope) -> Scope:
    """The scope whose paired tests stand for this one. A mean of one condition has none of its own."""
    conditions = conditions_in(scope)
    return conditions[0] if len(conditions) == 1 else scope


def benchmark_of(condition: Condition) -> str:
    """The MedMNIST-C dataset whose list has the corruption, else `FAULTS`, `IMAGENET_C` or `OTHERS`.

    Example:
        >>> [benchmark_of(Condition(name, 1)) for name in ("dermamnist/pixelate", "fog", "my_artefact")]
        ['dermamnist', 'imagenet-c', 'other']
    """
    is_published = condition.corruption in (*names.IMAGENET_C, *names.IMAGENET_C_EXTRA)
    return _own_list(condition) or (IMAGENET_C if is_published else OTHERS)


def _own_list(condition: Condition) -> str:
    """The list that gets a mean of its own as soon as there is anything else; empty if there is none."""
    return FAULTS if condition.scale else condition.benchmark


def has_weight(results: Results, condition: Condition) -> bool:
    """Whether a condition may go into a mean over severities or levels.

    A fault's harmless level would add clean images to the mean. Searched levels crowd where a model fails.
    """
    return not (condition.is_clean or condition.is_harmless or condition in results.searched)


def benchmark_means(results: Results, among: Sequence[Condition] | None = None) -> list[Mean]:
    """The mean of all corruptions and, if faults or a MedMNIST-C list are among others, each benchmark's too.

    Where a model has seen some of a mean's corruptions, the unseen and the seen also get a mean each.

    Args:
        among: the conditions that may go into a mean; all by default.
    """
    shared = [condition for condition in _averageable(results, among) if not condition.is_sweep]
    if not shared:
        return []
    by_benchmark = {shared[0].benchmark: shared}
    if len(set(map(_own_list, shared))) > 1:
        by_benchmark = {"": shared}
        for condition in shared:
            by_benchmark.setdefault(benchmark_of(condition), []).append(condition)
    seen_corruptions = set(filter(results.seen_by, results.corruptions))
    means = []
    for benchmark, conditions in by_benchmark.items():
        seen = tuple(condition for condition in conditions if condition.corruption in seen_corruptions)
        unseen = tuple(condition for condition in conditions if condition not in seen)
        means.append(Mean(conditions=tuple(conditions), benchmark=benchmark))
        if seen and unseen:
            means.append(Mean(conditions=unseen, benchmark=benchmark, kind="mean-unseen"))
        if seen:
            means.append(Mean(conditions=seen, benchmark=benchmark, kind="mean-seen"))
    return means


def sweep_means(results: Results, among: Sequence[Condition] | None = None) -> list[Mean]:
    """The mean over the Gaussian sweep's σ, if it was evaluated."""
    sigmas = [condition for condition in _averageable(results, among) if condition.is_sweep]
    return [Mean(conditions=tuple(sigmas), benchmark=SWEEP)] if sigmas else []


def compared_means(results: Results, among: Sequence[Condition] | None = None) -> list[Mean]:
    """The benchmarks' means or, where only the Gaussian sweep was evaluated, the mean over its σ."""
    return benchmark_means(results, among) or sweep_means(results, among)


def without_overall(means: Sequence[Mean]) -> list[Mean]:
    """Each benchmark's means, without those over all benchmarks together, unless there are no others."""
    return [mean for mean in means if mean.benchmark] or list(means)


def kept_apart(means: Sequence[Mean]) -> list[Mean]:
    """The means that do not mix seen corruptions with unseen ones."""
    mixed = {mean.benchmark for mean in means if mean.kind == "mean-seen"}
    return [mean for mean in means if mean.kind != "mean" or mean.benchmark not in mixed]


def warn_of_unshared(results: Results, among: Sequence[Condition] | None = None) -> None:
    """Name the conditions that some model lacks, which no mean includes."""
    gaps = []
    for condition in among or results.conditions:
        lacking = [model.method for model in results.models if condition not in model.cells]
        if lacking and condition not in results.searched:
            gaps.append(f"{condition} (missing for {listing(dict.fromkeys(lacking), 3)})")
    if gaps:
        warn(f"Left out of the means, as not evaluated with every model and seed: {listing(gaps, 5)}.")


def mean_of_all(values: Iterable[float | None]) -> float | None:
    """The mean; None if there are no values, or if any is None.

    Example:
        >>> mean_of_all([0.25, 0.75]), mean_of_all([0.25, None])
        (0.5, None)
    """
    given = list(values)
    known = [value for value in given if value is not None]
    return fmean(known) if known and len(known) == len(given) else None


def _averageable(results: Results, among: Sequence[Condition] | None) -> list[Condition]:
    """The corrupted conditions that every model has, and that leave an image on its mask."""
    return [
        condition
        for condition in results.shared_conditions
        if has_weight(results, condition)
        and not results.is_misaligned(condition.corruption)
        and (among is None or condition in among)
    ]


def _averaged(parts: Sequence[Figures]) -> Figures:
    values = {key: mean_of_all(part.values[key] for part in parts) for key in parts[0].values}
    resamples = {key: Resampled.mean([part.resamples[key] for part in parts]) for key in parts[0].resamples}
    by_fold = {key: FoldValues.mean([part.by_fold.get(key) for part in parts]) for key in parts[0].by_fold}
    known = {key: folds for key, folds in by_fold.items() if folds}
    return Figures(values=values, resamples=resamples, by_fold=known)
