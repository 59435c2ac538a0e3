"""The view that gives a run the lesions or patients of a table, so that its intervals are over those."""

from dataclasses import replace
from pathlib import Path

from robustbench_med.core import tables
from robustbench_med.core.caveats import NO_PATIENTS, ONLY_LESIONS
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import listing
from robustbench_med.core.groups import (
    has_patients,
    is_record_number,
    merge_groups,
    say_if_patients_are_unknown,
    with_lesions_of_patients,
)
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run


def with_patients_of(table: Path, run: Run) -> Run:
    """The run with its groups joined wherever the table says that images share a lesion or patient."""
    if (first := next(run.cells(), None)) is None:
        return run
    with quietly():  # whoever takes the table's attributes says what it lacks
        joined = attributes.from_metadata(table, first.ids)
    columns = {
        name: tables.known_values(values[image] for image in first.ids)
        for name, values in joined.items()
        if (tables.is_group_column(name) and name != "group")
        or is_record_number(name)  # `group` may be a band
    }
    groups = merge_groups(first.ids, [first.groups, *with_lesions_of_patients(columns).values()])
    if len(set(groups)) == len(set(first.groups)):
        return run
    note(f"The intervals of {run.path} are over the {listing(columns)} of {table}.")
    if has_patients(columns) and all(NO_PATIENTS in model.caveats for model in run.manifest.models):
        say_if_patients_are_unknown(columns, "")
    by_id = dict(zip(first.ids, groups, strict=True))
    run = run.changed(lambda cell: replace(cell, groups=[by_id[image] for image in cell.ids]))
    settled = (NO_PATIENTS, ONLY_LESIONS) if has_patients(columns) else (NO_PATIENTS,)
    unknown_leak = (
        f"Patients are known only from {table.name}, so a leak of them between the splits is unknown."
    )
    models = tuple(
        model.model_copy(
            update={"caveats": tuple(unknown_leak if own in settled else own for own in model.caveats)}
        )
        for model in run.manifest.models
    )
    return replace(run, manifest=run.manifest.model_copy(update={"models": models}))
