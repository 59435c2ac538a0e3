"""Each model's means over severities and over corruptions, with its relative errors."""

from collections.abc import Iterator
from dataclasses import dataclass

from robustbench_med.analysis.means import Mean, benchmark_means, has_weight
from robustbench_med.analysis.relative_errors import RelativeErrors, Yardsticks
from robustbench_med.analysis.results import Figures, ModelResults, Results


@dataclass(frozen=True)
class Summary:
    """One model's mean over a corruption's severities, or over a benchmark."""

    model: ModelResults
    name: str  # the corruption's, or the mean's
    mean: Mean
    figures: Figures
    relative: RelativeErrors


def summarise(results: Results, against: str | None = None) -> list[Summary]:
    """For each model, its corruptions and then the benchmarks' means. mCE is relative to `against`."""
    yardsticks, means = Yardsticks(results, against), benchmark_means(results)
    summaries = []
    for model in results.models:
        for name, mean in _corruption_means(results, model):
            relative = yardsticks.of_corruption(model, mean.conditions)
            summaries.append(Summary(model, name, mean, mean.of(model), relative))
        for mean in means:
            summaries.append(Summary(model, mean.name, mean, mean.of(model), yardsticks.of_mean(model, mean)))
    return summaries


def _corruption_means(results: Results, model: ModelResults) -> Iterator[tuple[str, Mean]]:
    """Each corruption over the severities that all models have or, if they share none, over the model's."""
    for name in results.corruptions:
        evaluated = [condition for condition in results.conditions_of(name) if condition in model.cells]
        evaluated = [condition for condition in evaluated if has_weight(results, condition)]
        shared = [condition for condition in evaluated if condition in results.shared_conditions]
        if evaluated:
            yield name, Mean(conditions=tuple(shared or evaluated))
