"""Gives runs the attributes of their images, such as sex or site, that the views will read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robustbench_med.core.console import note
from robustbench_med.core.errors import listing
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run

_ADVICE = (
    "Give the table that has it: --metadata TABLE. `evaluate --by` and `score --keep` store it in the run."
)


def with_columns(runs: Sequence[Run], columns: Sequence[str], metadata: Path | None) -> Sequence[Run]:
    """The runs, each with these columns among its attributes.

    A column is taken from the table `metadata`, or else from the run, or else from another of the runs that
    is of the same images. So a baseline needs no attributes of its own.
    """
    return [_with_columns(run, runs, columns, metadata) for run in runs] if columns else runs


def _with_columns(run: Run, all_runs: Sequence[Run], columns: Sequence[str], metadata: Path | None) -> Run:
    ids = run.image_ids()
    if not ids:
        return run
    same_images = [
        other for other in all_runs if other.manifest.protocol.images == run.manifest.protocol.images
    ]
    known = {
        name: values for source in (*reversed(same_images), run) for name, values in source.attributes.items()
    }
    if metadata:
        of_table = attributes.from_metadata(metadata, ids)
        replaced = [column for column in columns if column in of_table and column in known]
        if replaced:
            note(f"{listing(replaced)} is taken from {metadata}, not from {run.path}.")
        known |= of_table
    chosen = attributes.chosen(known, columns, metadata or run.path, _ADVICE)
    return replace(run, attributes={**run.attributes, **chosen})
