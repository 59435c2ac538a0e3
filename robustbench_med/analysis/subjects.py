"""What ties a verdict to the results that it is about."""

from robustbench_med.analysis.results import Results
from robustbench_med.core.keywords import given

Subject = dict[str, float | None]


def subjects_of(results: Results) -> list[Subject]:
    """What tells each model's predictions from any others."""
    loss = results.headlines.loss
    return [
        {condition.key: cell.values[loss] for condition, cell in model.cells.items()}
        | given(threshold=model.threshold)
        for model in results.models
    ]
