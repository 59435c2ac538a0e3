"""Gives a run the lesions or patients of a table, so that its intervals are over those."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robustbench_med.core import tables
from robustbench_med.core.caveats import NO_PATIENTS, ONLY_LESIONS
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.groups import (
    GroupColumns,
    has_patients,
    is_record_number,
    lesions_and_patients,
    merge_groups,
    say_if_patients_are_unknown,
    told_apart_by_patient,
    with_lesions_of_patients,
)
from robustbench_med.formats.run import Cell, known_units
from robustbench_med.runs import attributes
from robustbench_med.runs.run import Run
from robustbench_med.stats.intervals import FEWEST_GROUPS
from robustbench_med.views.units import unit_named


def with_patients_of(table: Path, run: Run) -> Run:
    """The run with its groups joined wherever the table says that images share a lesion or patient."""
    first = next(run.cells(), None)
    if first is None:
        return run
    columns = group_columns_of(table, first.ids)
    # The lesions may be numbered for each patient, with the patients in the run and the lesions in the table.
    known = {("patient" if is_record_number(key) else key): values for key, values in columns.items()}
    if "patient" in first.units and not has_patients(columns):
        known["patient"] = first.units["patient"]
    run = _with_units(run, first.ids, known)
    groups = merge_groups(first.ids, [*_own_groups(first, known), *with_lesions_of_patients(known).values()])
    if not (first.units or has_patients(known)):
        _check_lesions_are_within_groups(first.groups, groups, table, run.path)
    if groups == merge_groups(first.ids, [first.groups]):
        return run
    note(f"The intervals of {run.path} are over the {listing(columns)} of {table}.")
    if has_patients(columns) and all(NO_PATIENTS in model.caveats for model in run.manifest.models):
        say_if_patients_are_unknown(columns, "")
    group_of = dict(zip(first.ids, groups, strict=True))
    run = run.changed(lambda cell: replace(cell, groups=[group_of[image] for image in cell.ids]))
    settled = (NO_PATIENTS, ONLY_LESIONS) if has_patients(columns) else (NO_PATIENTS,)
    unknown_leak = (
        f"Patients are known only from {table.name}, so a leak of them between the splits is unknown."
    )
    return _with_caveats_replaced(run, settled, unknown_leak)


def _own_groups(cell: Cell, columns: GroupColumns) -> list[Sequence[str]]:
    """What joins a cell's images, but for a lesion number that a table shows several patients to have."""
    of_patients = {key: values for key, values in columns.items() if unit_named(key) == "patient"}
    if "patient" in cell.units or "lesion" not in cell.units:
        return [cell.groups]
    lesions = cell.units["lesion"]
    apart = told_apart_by_patient(lesions, lesions_and_patients(of_patients, len(lesions)).patients)
    rows = zip(cell.groups, lesions, apart, strict=True)
    return [[group if before == after else "" for group, before, after in rows], apart]


def _check_lesions_are_within_groups(
    groups: Sequence[str], joined: Sequence[str], table: Path, run: Path
) -> None:
    """Refuse lesions that join most of the groups of a run which does not say whether those are patients."""
    of_several_images = {group for group, count in Counter(groups).items() if count > 1}
    left = {after for before, after in zip(groups, joined, strict=True) if before in of_several_images}
    if len(of_several_images) >= max(FEWEST_GROUPS, 2 * len(left)):
        raise InputError(
            f"The lesions of {table} would join {len(of_several_images):,} groups of images in {run} into "
            f"{len(left):,}, so they seem to be numbered for each patient. Give the table a `patient` column."
        )


def _with_units(run: Run, ids: Sequence[str], columns: GroupColumns) -> Run:
    """The run with the table's lesions and patients. One kind that the table lacks stays as it is."""
    units = known_units(*lesions_and_patients(columns, len(ids)))
    name_of = {kind: dict(zip(ids, names, strict=True)) for kind, names in units.items()}

    def with_units(cell: Cell) -> Cell:
        of_table = {kind: [names[image] for image in cell.ids] for kind, names in name_of.items()}
        return replace(cell, units={**cell.units, **of_table})

    return run.changed(with_units) if units else run


def group_columns_of(table: Path, ids: Sequence[str]) -> GroupColumns:
    """A table's columns of lesions and patients for these images. `group`, a likely age band, is none."""
    with quietly():  # whoever takes the table's attributes says what it lacks
        columns = attributes.from_metadata(table, ids)
    return {
        key: tables.known_values(values[image] for image in ids)
        for key, values in columns.items()
        if key != "group" and (tables.is_group_column(key) or is_record_number(key))
    }


def _with_caveats_replaced(run: Run, old: Sequence[str], new: str) -> Run:
    models = []
    for model in run.manifest.models:
        caveats = tuple(new if caveat in old else caveat for caveat in model.caveats)
        models.append(model.model_copy(update={"caveats": caveats}))
    return run.with_manifest(models=tuple(models))
