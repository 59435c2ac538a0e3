"""Finds the patients of data whose user has named none: in DICOM headers, or in a column of another name."""

import shlex
from dataclasses import replace

from robustbench_med.core import tables
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.groups import (
    columns_like_patients,
    has_patients,
    is_record_number,
    with_lesions_of_patients,
)
from robustbench_med.data.images.dicom import patient_id
from robustbench_med.data.images.files import has_image_suffix
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading

_IN_HEADERS = "patient in the DICOM header"
_ANONYMISED = ("anon", "anonymous", "anonymized", "anonymised", "removed", "redacted")


def with_unnamed_patients(source: Source, spec: Reading) -> Source:
    """The source with the patients that its files leave no doubt of. A doubtful column is asked about."""
    declined = spec.trained is not None and spec.trained.group_column == tables.NO_GROUPS
    if has_patients(source.groups) or spec.group_column or declined:
        return source
    columns = {key: tables.known_values(values) for key, values in source.attributes.items()}
    found = {f"patient in {key}": values for key, values in columns.items() if is_record_number(key)}
    found = found or ({_IN_HEADERS: patients} if (patients := patients_in_headers(source)) else {})
    others = {key: values for key, values in columns.items() if not tables.is_group_column(key)}
    doubtful = [] if found else columns_like_patients(others, source.labels)
    if spec.by_revision_2:
        is_moot = not doubtful and all(len(set(values)) == len(values) for values in found.values())
        faults = [] if is_moot else [f"the split ignores {listing(found or doubtful)}, so patients may leak"]
        return replace(source, outdated=[*source.outdated, *faults])
    if doubtful:
        raise InputError(
            f"The values of {listing(doubtful)} in {source.name} repeat as patients' ids do. If they name "
            "patients, their images must stay in one split. Say whether they do: --group-column "
            f"{shlex.quote(doubtful[0])}, or --group-column {tables.NO_GROUPS}"
        )
    return replace(source, groups=with_lesions_of_patients({**source.groups, **found}))


def patients_in_headers(source: Source) -> list[str]:
    """Each DICOM image's PatientID, and "" for any other; no list at all unless they tell patients apart."""
    if source.root is None or source.paths is None:
        return []
    stated = [patient_id(source.root / path) if _may_be_dicom(path) else "" for path in source.paths]
    patients = ["" if patient in _ANONYMISED else patient for patient in tables.known_values(stated)]
    distinct = set(patients) - {""}
    if len(distinct) == 1:
        note(
            f"The DICOM files of {source.name} all have one PatientID, as anonymised ones may. It is not "
            "used."
        )
    return patients if len(distinct) > 1 else []


def _may_be_dicom(path: str) -> bool:
    return path.lower().endswith((".dcm", ".dicom")) or not has_image_suffix(path)
