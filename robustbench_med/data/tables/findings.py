"""Reads labels as findings, of which an image may have any number."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.classes import MAX_CLASSES, sorted_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Blank, Reading
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.tasks import MULTI_LABEL
from robustbench_med.tasks.multi_label import NOT_LABELLED, joined_label, marks_of

_NONE = ("no_finding", "no_findings", "none", "ignore")  # the last is for --map-labels
_OF_CHEXPERT = {
    *("enlarged_cardiomediastinum", "cardiomegaly", "lung_opacity", "lung_lesion", "edema", "consolidation"),
    *("pneumonia", "atelectasis", "pneumothorax", "pleural_effusion", "pleural_other", "fracture"),
    *("support_devices", "no_finding"),
}
_MARKS: dict[object, int] = {1: 1, 0: 0, "": 0, -1: UNKNOWN, "true": 1, "false": 0}


def marks_in(column: "pd.Series[str]") -> "pd.Series[float]":
    """A finding's column as 1, 0 and −1; NaN for any other value. A blank is 0."""
    gists = {text: tables.gist(tables.plain_integer(text.replace("−", "-"))) for text in set(column)}
    return column.map({text: _MARKS.get(gist) for text, gist in gists.items()}).astype(float)


def doubtful_blanks(table: pd.DataFrame, findings: Sequence[str]) -> list[str]:
    """The findings whose blanks may mean unknown, since their columns have a 0 for absent.

    In the tables of CheXpert and MIMIC-CXR, a blank is a finding that the report does not mention.
    """
    if set(map(tables.column_key, table.columns)) >= _OF_CHEXPERT:
        return []
    with_blanks = [name for name in findings if (table[name] == "").any()]
    return [name for name in with_blanks if (marks_in(table[name][table[name] != ""]) == 0).any()]


def settled_blank(table: pd.DataFrame, findings: Sequence[str], chosen: Blank | None, path: Path) -> Blank:
    """What the findings' blanks mean: as the user has chosen or, where that is beyond doubt, absent."""
    if chosen is None and (doubtful := doubtful_blanks(table, findings)):
        raise InputError(
            f"{path} has both 0 and blanks for {listing(doubtful)}, so a blank may mean that nobody looked. "
            "Say which it is: --blank absent or --blank unknown"
        )
    if blanks := int((table[list(findings)] == "").to_numpy().sum()):
        meaning = "are unknown, and count nowhere" if chosen == "unknown" else "are taken for absent findings"
        caveat(f"{blanks:,} blank labels of {path.name} {meaning}.")
    return chosen or "absent"


def joined_columns(table: pd.DataFrame, names: Sequence[str], blank: Blank) -> list[str]:
    """Each row's findings, from a column for each, as one label."""
    columns = table[list(names)]
    marks = columns.apply(marks_in).mask(columns == "", NOT_LABELLED if blank == "unknown" else 0)
    return [joined_label(zip(names, row, strict=True)) for row in marks.astype(int).to_numpy().tolist()]


def with_findings(source: Source, spec: Reading, of_model: Sequence[str] | None) -> Source:
    """The source as multi-label data. Its classes are those of its findings that any model has too."""
    sign = "[|]" if source.classes or any("|" in label for label in source.labels) else "[;,+]"
    marks = {
        label: marks_of("|".join(each.strip() for each in re.split(sign, label)))
        for label in set(source.labels)
    }
    old = source.classes or sorted_classes({name for own in marks.values() for name in own})
    given = spec.map_labels or (spec.trained.map_labels if spec.trained else None) or {}
    renames = {name.casefold(): new for name, new in given.items()}
    if spec.map_labels and (strangers := sorted(renames.keys() - {*map(str.casefold, old), "*"})):
        raise unknown("finding", strangers[0], old, f"Choose from {listing(old, 20)}: --map-labels OLD=NEW")
    new = {
        name: renames.get(name.casefold(), renames.get("*", name))
        for name in old
        if tables.column_key(name) not in _NONE
    }
    new = {name: each for name, each in new.items() if tables.column_key(each) not in _NONE}
    uncertain = {"ignore": UNKNOWN, "absent": 0, "present": 1}[spec.uncertain]
    settled = {1: 1, UNKNOWN: uncertain, NOT_LABELLED: UNKNOWN}
    labels = {
        label: joined_label((new[name], settled[mark]) for name, mark in own.items() if name in new)
        for label, own in marks.items()
    }
    if count := sum(list(marks[label].values()).count(UNKNOWN) for label in source.labels):
        taken = "left out" if uncertain == UNKNOWN else f"taken for {spec.uncertain}"
        note(f"{count:,} uncertain labels (-1) are {taken}. --uncertain chooses.")
    found = tuple(dict.fromkeys(new.values()))
    _check(found, source.name)
    if dropped := [name for name in old if name not in new]:
        note(f"{listing(dropped, len(dropped))} of {source.name} is no finding.")
    note(f"{source.name} is read as multi-label data, with the findings {listing(found, 20)}.")
    classes = _shared_with_model(found, of_model, source.name) if of_model else found
    is_whole = not given and len(classes) == len(found)
    return replace(
        source,
        task=MULTI_LABEL,
        labels=[labels[each] for each in source.labels],
        classes=classes,
        official=source.official if is_whole else None,
    )


def _check(findings: Sequence[str], name: str) -> None:
    if not 0 < len(findings) <= MAX_CLASSES:
        raise InputError(
            f"{name} has {len(findings):,} findings; 1 to {MAX_CLASSES:,} are read. Is --label-column right?"
        )
    if twins := tables.lookalikes(findings):
        raise InputError(
            f"{name} has findings that differ only in spelling or letter case: {listing(twins)}. "
            f"Correct them, or merge them: --map-labels '{twins[1]}={twins[0]}'"
        )


def _shared_with_model(found: Sequence[str], of_model: Sequence[str], name: str) -> tuple[str, ...]:
    known = {each.casefold() for each in of_model}
    shared = tuple(each for each in found if each.casefold() in known)
    if not shared:
        raise InputError(
            f"Class mismatch: {name} has the findings {listing(found)}, and the model none of them: "
            f"{listing(of_model)}. "
            "Rename them: --task multi-label --map-labels OLD=NEW,..."
        )
    if unscored := [each for each in of_model if each.casefold() not in map(str.casefold, shared)]:
        note(f"{name} does not have {listing(unscored, 20)}, so those outputs of the model are not scored.")
    if len(shared) < len(found):
        left = [each for each in found if each not in shared]
        caveat(
            f"The model has no output for {listing(left, len(left))}, which is left out.",
            "If it has another name: --task multi-label --map-labels OLD=NEW",
        )
    return shared


def rarest_findings(labels: Sequence[str]) -> list[str]:
    """Each image's rarest finding, by which a split is stratified; empty if it has none."""
    present = [[name for name, mark in marks_of(label).items() if mark == 1] for label in labels]
    counts = Counter(name for own in present for name in own)
    return [min(own, key=lambda name: (counts[name], name), default="") for own in present]
