"""The metrics that a run has stored too little for. They are null, and nothing may be judged by them."""

from collections.abc import Collection, Iterable

from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing

_ADVICE = (
    "Repeat the command that made the run, which computes those cells again: "
    "robustmed evaluate --model MODEL --out RUN"
)


def say_if_unmeasured(results: Results) -> None:
    """Say why some metrics are null, where it is for want of stored sums."""
    for model in results.models:
        keys = dict.fromkeys(key for cell in model.cells.values() for key in cell.unmeasured)
        if keys:
            note(f"{model.name} was stored without what {listing(keys)} need, so they are null. {_ADVICE}")


def require_measured(results: Results, keys: Iterable[str], conditions: Collection[Condition]) -> None:
    """Refuse to judge results by a metric that any of their cells under these conditions cannot give."""
    wanted = set(keys)
    for key in wanted & results.metrics.keys():
        if conditions and not any(map(results.metrics[key].applies_to, conditions)):
            raise InputError(f"{key} has no value on clean images. Check it under a corruption.")
    for model in results.models:
        for condition, cell in model.cells.items():
            lacking = [key for key in cell.unmeasured if key in wanted]
            if lacking and condition in conditions:
                raise InputError(
                    f"{listing(lacking)} cannot be checked: the predictions of {model.slot(condition)} were "
                    f"stored without the sums for that. {_ADVICE}"
                )
