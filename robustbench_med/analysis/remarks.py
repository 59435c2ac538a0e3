"""Tells the user what to bear in mind when reading results."""

from collections.abc import Iterable, Sequence

from robustbench_med.analysis.results import Results, misalignment_note
from robustbench_med.core.caveats import say_caveat
from robustbench_med.core.conditions import scales_of
from robustbench_med.core.console import note
from robustbench_med.core.errors import listing, warn


def say_input_caveats(all_results: Sequence[Results]) -> None:
    """Repeat the caveats of stored predictions, for a reader who did not see them being made."""
    for sentence in dict.fromkeys(caveat for results in all_results for caveat in results.input_caveats):
        say_caveat(sentence)


def say_caveats(all_results: Sequence[Results]) -> None:
    """Say what is doubtful about the inputs, which intervals are withheld, and which cells have collapsed."""
    say_input_caveats(all_results)
    for reason in dict.fromkeys(results.basis.why_no_intervals() for results in all_results):
        if reason:
            note(reason)
    misaligned = {name for results in all_results for name in results.misaligned_corruptions}
    if misaligned:
        warn(misalignment_note(sorted(misaligned)))
    warn_of_collapse(all_results)


def warn_of_collapse(all_results: Iterable[Results]) -> None:
    """Name the cells in which nearly every prediction is the same."""
    collapses = [
        f"{model.slot(condition).title(scales_of([condition]))} ({cell.collapse})"
        for results in all_results
        for model in results.models
        for condition, cell in model.cells.items()
        if cell.collapse
    ]
    if collapses:
        warn(
            f"Collapse: nearly every prediction is one class for {listing(collapses, 5)}. "
            "A good accuracy or calibration there only reflects that class's share."
        )
