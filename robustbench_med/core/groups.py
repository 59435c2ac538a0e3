"""Joins images into the groups that are split and resampled whole."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from robustbench_med.core.caveats import NO_PATIENTS, ONLY_LESIONS, caveat

_FEWEST_PATIENTS = 10  # a column with fewer values is a site, a sex or the like
# Names of columns that may hold patients' ids, such as `donor` or `study_uid`.
_LIKELY_NAME = re.compile(
    r"(^|_)u?id$|uid|person|participant|donor|animal|study|exam|accession|slide|encounter"
)
# Names of columns whose values repeat for other reasons, such as `age`, `scanner` or `study_date`.
_UNLIKELY_NAME = re.compile(
    r"(?<![a-z])(age|x|y|z|dx|day|days|rows|columns|fold|site|reader|model)(?![a-z])|year|date|time|month|width|"
    r"height|weight|size|slice|frame|hospital_?(id|name)?$|cent(er|re)|scanner|device|class|label|diagnos|icd|"
    r"description"
)
# A value that looks like an id: it has four digits in a row, or a letter beside a digit, as in `AB-12`.
_CODE = re.compile(r"\S*(\d{4}|[^\W\d_][-_ ]?\d|\d[^\W\d_])\S*")
# A value that only looks like a code: a decimal number, a date, or a number with a unit.
_MEASURE = re.compile(
    r"-?\d*[.,]\d+(e[-+]?\d+)?|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(T.*)?|\d+ ?(mm|cm|kg|kv|x)", re.IGNORECASE
)


def merge_groups(ids: Sequence[str], columns: Iterable[Sequence[object]]) -> list[str]:
    """Join images that share a value, other than "", in any column. A group is named by its smallest id."""
    count = len(ids)
    links = []
    for column in columns:
        first: dict[object, int] = {}
        links.append([row if key == "" else first.setdefault(key, row) for row, key in enumerate(column)])
    ends = np.tile(np.arange(count), len(links)), np.concatenate(links)
    _, components = connected_components(coo_array((np.ones(len(ends[0])), ends), (count, count)), False)
    names: dict[int, str] = {}
    for component, image_id in zip(components, ids, strict=True):
        names[component] = min(names.get(component, image_id), image_id)
    return [names[component] for component in components]


def with_lesions_of_patients(columns: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """The group columns, in which a lesion number that several patients have is another lesion for each."""
    owners = [values for name, values in sorted(columns.items()) if re.match("patient|subject|pid", name)]
    patients = [next(filter(None, row), "") for row in zip(*owners, strict=True)]
    result = dict(columns)
    for name in (name for name in columns if owners and name.startswith("lesion")):
        pairs = list(zip(columns[name], patients, strict=True))
        uses = Counter(lesion for lesion, patient in set(pairs) if lesion and patient)
        result[name] = [f"{lesion} of {patient}" if uses[lesion] > 1 else lesion for lesion, patient in pairs]
    return result


def looks_like_bands(values: Sequence[str]) -> bool:
    """Whether a column called `group` has so few values that it is more likely an age band or a study arm."""
    count = len(set(values) - {""})
    return 0 < count < 10 and len(values) >= 3 * count


def numbered(groups: Sequence[str]) -> list[str]:
    """A number in place of each group's name. They sort as the names do, and so are resampled alike."""
    names = sorted(set(groups))
    numbers = {name: f"{number:0{len(str(len(names)))}d}" for number, name in enumerate(names, 1)}
    return [numbers[name] for name in groups]


def has_patients(columns: Mapping[str, Sequence[str]]) -> bool:
    """Whether any group column names something other than lesions."""
    return any(any(values) for name, values in columns.items() if not name.startswith("lesion"))


def say_if_patients_are_unknown(columns: Mapping[str, Sequence[str]], advice: str) -> None:
    """Raise the caveat for images whose patient none of these group columns names."""
    if not has_patients(columns):
        caveat(ONLY_LESIONS if any(map(any, columns.values())) else NO_PATIENTS, advice)
        return
    of_patients = (values for name, values in columns.items() if not name.startswith("lesion"))
    is_known = [any(row) for row in zip(*of_patients, strict=True)]
    if not all(is_known):
        caveat(
            f"{is_known.count(False):,} of {len(is_known):,} images have no known patient. If they share "
            "any, the intervals are too narrow, and a leak is missed."
        )


def is_record_number(key: str) -> bool:
    """Whether a column's name is one of a hospital's names for a patient's id."""
    return bool(re.fullmatch(r"(patient_?)?(mrn|medical_?record_?(no\.?|number)|nhs_?(no\.?|number))", key))


def columns_like_patients(columns: Mapping[str, Sequence[str]], labels: Sequence[object]) -> list[str]:
    """The keys of the columns whose values repeat as patients' ids do.

    Such a column has many values, which are shared by a few images each. Its name, its look of codes, or
    labels that never differ within one of its values, then tell it from a measurement.
    """
    found = []
    for key, values in columns.items():
        known = [(value, label) for value, label in zip(values, labels, strict=True) if value]
        distinct = {value for value, _ in known}
        if _UNLIKELY_NAME.search(key) or not _FEWEST_PATIENTS <= len(distinct) <= 0.9 * len(known):
            continue
        is_code = all(_CODE.fullmatch(value) and not _MEASURE.fullmatch(value) for value in distinct)
        has_one_label_each = len(set(known)) == len(distinct) <= len(known) / 2 and len(set(labels)) > 1
        if _LIKELY_NAME.search(key) or is_code or (has_one_label_each and all(map(str.isdecimal, distinct))):
            found.append(key)
    return found
