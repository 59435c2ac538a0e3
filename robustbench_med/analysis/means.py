"""The one definition of a mean under corruption: over severities, then over a benchmark's corruptions.

The Gaussian sweep is in no benchmark's mean. A mean is over conditions that all the models have.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from robustbench_med.analysis.results import Figures, ModelResults, Results, intervals_of
from robustbench_med.core import names
from robustbench_med.core.conditions import SWEEP, Condition, StoredCondition
from robustbench_med.core.errors import listing, warn
from robustbench_med.core.storage import Record
from robustbench_med.stats.intervals import Resampled

Kind = Literal["mean", "mean-unseen", "mean-seen"]
IMAGENET_C, OTHERS = "imagenet-c", "other"  # where they stand beside a list of MedMNIST-C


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
        corruptions = dict.fromkeys(condition.corruption for condition in self.conditions)
        return {name: [own for own in self.conditions if own.corruption == name] for name in corruptions}

    def of(self, model: ModelResults) -> Figures:
        """A model's mean of each metric. It is undefined if any figure that goes into it is."""
        groups = self.by_corruption.values()
        mean = _averaged([_averaged([model.cells[each] for each in group]) for group in groups])
        return mean.model_copy(update={"intervals": intervals_of(mean.resamples)})

    def seen_by(self, model: ModelResults) -> bool:
        """Whether the model met any of these corruptions in training or calibration."""
        return any(model.cells[each].seen for each in self.conditions)


def benchmark_of(condition: Condition) -> str:
    """The MedMNIST-C dataset whose list has the corruption, else `IMAGENET_C`, else `OTHERS`."""
    is_published = condition.corruption in (*names.IMAGENET_C, *names.IMAGENET_C_EXTRA)
    return condition.benchmark or (IMAGENET_C if is_published else OTHERS)


def without_overall(means: Sequence[Mean]) -> list[Mean]:
    """The means that share no corruption with another benchmark's."""
    return [mean for mean in means if mean.benchmark] or list(means)


def benchmark_means(results: Results, among: Sequence[Condition] | None = None) -> list[Mean]:
    """The mean of all corruptions and, if a list of MedMNIST-C is among others, each benchmark's too.

    Where a model has seen some of a mean's corruptions, the unseen and the seen also get their own.
    """
    shared = [each for each in _shared_corrupted(results, among) if not each.is_sweep]
    seen = {name for name in {each.corruption for each in shared} if results.seen_by(name)}
    parts = {shared[0].benchmark: shared} if shared else {}
    if len({condition.benchmark for condition in shared}) > 1:
        parts = {"": shared}
        for condition in shared:
            parts.setdefault(benchmark_of(condition), []).append(condition)
    means = []
    for benchmark, own in parts.items():
        kinds: dict[Kind, list[Condition]] = {"mean": own}
        if met := [each for each in own if each.corruption in seen]:
            kinds |= {"mean-unseen": [each for each in own if each not in met], "mean-seen": met}
        means += [
            Mean(conditions=tuple(each), benchmark=benchmark, kind=k) for k, each in kinds.items() if each
        ]
    return means


def sweep_means(results: Results, among: Sequence[Condition] | None = None) -> list[Mean]:
    """The mean over the Gaussian sweep's σ, if it was evaluated."""
    sigmas = [each for each in _shared_corrupted(results, among) if each.is_sweep]
    return [Mean(conditions=tuple(sigmas), benchmark=SWEEP)] if sigmas else []


def compared_means(results: Results, among: Sequence[Condition] | None = None) -> list[Mean]:
    """The benchmarks' means or, where only the Gaussian sweep was evaluated, the mean over its σ."""
    return benchmark_means(results, among) or sweep_means(results, among)


def kept_apart(means: Sequence[Mean]) -> list[Mean]:
    """The means that do not mix seen corruptions with unseen ones."""
    mixed = {mean.benchmark for mean in means if mean.kind == "mean-seen"}
    return [mean for mean in means if mean.kind != "mean" or mean.benchmark not in mixed]


def warn_of_unshared(results: Results, among: Sequence[Condition] | None = None) -> None:
    """Name the conditions that some model lacks, which no mean includes."""
    gaps = [
        f"{condition} (missing for {listing(dict.fromkeys(lacking), 3)})"
        for condition in among or results.conditions
        if (lacking := [model.method for model in results.models if condition not in model.cells])
    ]
    if gaps:
        warn(f"Left out of the means, as not evaluated with every model and seed: {listing(gaps, 5)}.")


def mean_of_all(values: Iterable[float | None]) -> float | None:
    """The mean; None if there are no values, or if any is None."""
    given = list(values)
    known = [value for value in given if value is not None]
    return fmean(known) if known and len(known) == len(given) else None


def _shared_corrupted(results: Results, among: Sequence[Condition] | None) -> list[Condition]:
    shared = (
        each
        for each in results.shared_conditions
        if not (each.is_clean or results.is_misaligned(each.corruption))
    )
    return [each for each in shared if among is None or each in among]


def _averaged(parts: Sequence[Figures]) -> Figures:
    values = {key: mean_of_all(part.values[key] for part in parts) for key in parts[0].values}
    resamples = {key: Resampled.mean([part.resamples[key] for part in parts]) for key in parts[0].resamples}
    return Figures(values=values, resamples=resamples)
