"""Reads labels as classes, of which each image has exactly one."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.classes import ModelClasses, settle_classes
from robustbench_med.data.images.fit import Fit
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.tables import columns
from robustbench_med.data.tables.readers import Opinions
from robustbench_med.data.targets.label_map import THE_REST, LabelMap
from robustbench_med.data.targets.reader import Encoded, LabelTable, TargetReader
from robustbench_med.options.data import Consensus
from robustbench_med.tasks import DEFAULT_TASK

if TYPE_CHECKING:
    from robustbench_med.data.dataset import Dataset


class ClassReader(TargetReader):
    """A target is the index of a class."""

    task = DEFAULT_TASK
    needs_every_label = True

    def label_table(self, table: pd.DataFrame, path: Path, spec: Reading) -> LabelTable:
        """Without a column of labels, the table may be one-hot, as ISIC 2018's is."""
        has_labels = any(tables.column_key(name) in columns.USUAL_LABEL_NAMES for name in table.columns)
        if has_labels or columns.stated_name(spec, "label_column"):
            return LabelTable.of(table)
        classes = columns.without_a_role(table, spec)
        marks = table[classes].map(tables.plain_integer)
        if len(classes) < 2 or not marks.isin(["0", "1"]).all(axis=None):
            return LabelTable.of(table)
        is_marked = marks == "1"
        unclear_rows = table.index[is_marked.sum(axis=1) != 1].tolist()
        if unclear_rows:
            raise InputError(
                f"{path}: row {listing(unclear_rows)} does not mark exactly one class. If these are "
                "findings, pass --task multi-label. For one finding against the rest: "
                f"--label-column {shlex.quote(classes[0])}"
            )
        return LabelTable.of(table.drop(columns=classes).assign(label=is_marked.idxmax(axis=1)), classes)

    def consensus(self, opinions: Opinions, rule: Consensus, spec: Reading) -> str | None:
        """The class that more than half of the readers give, or that all of them do."""
        labels = [label for of_reader in opinions for label in sorted(set(of_reader))]
        if rule == "any" or len(labels) > len(opinions) or any("|" in label for label in labels):
            raise InputError(
                f"An image has one class, but this would have {listing(dict.fromkeys(labels))}. To read them "
                "as findings: --task multi-label"
            )
        ((commonest, votes),) = Counter(labels).most_common(1)
        if rule == "majority" and votes > len(labels) / 2:
            return commonest
        if spec.consensus is None:
            raise InputError(
                f"No class has a majority of the readers ({listing(labels)}). Settle that in the table, or "
                "leave such images out: --consensus majority"
            )
        return None

    def relabel(self, source: Source, spec: Reading, of_model: ModelClasses | None) -> Source:
        label_map = LabelMap.of(spec)
        mapped = _mapped(source, label_map) if label_map else source
        _refuse_joined_findings(source, set(mapped.labels))
        return mapped

    def encode(self, source: Source, fit: Fit, spec: Reading, of_model: ModelClasses | None) -> Encoded:
        if len(set(source.labels)) == 1:
            caveat(
                f"Every image of {source.name} has the label '{source.labels[0]}'.",
                "Are these the true labels?",
            )
        classes, ordinal = settle_classes(source, spec, of_model)
        return Encoded(classes, self.task.targets(source.labels, classes), ordinal)

    def as_columns(self, data: "Dataset", write_path: Callable[[Path], str]) -> dict[str, list[str]]:
        return {"label": [data.classes[index] for index in data.labels]}


def _mapped(source: Source, label_map: LabelMap) -> Source:
    """The source with its labels renamed. Grades stay grades if only neighbours are merged."""
    old_names = list(dict.fromkeys([*(source.classes or ()), *sorted(set(source.labels))]))
    joined = source.joined_findings()
    single = [name for name in old_names if name not in joined] + sorted(set().union(*joined.values()))
    label_map.check_names("label", list(dict.fromkeys(single)), also_known=joined)
    if label_map.is_inherited and not _is_still_to_map(source.name, old_names, [*single, *joined], label_map):
        return source
    new_names = {old: _new_name(old, joined.get(old, []), label_map) for old in old_names}
    changes = [f"{old} → {new}" for old, new in new_names.items() if old != new and old not in joined]
    if changes:
        note(f"Labels are mapped: {listing(changes, 20)}.")
    if joined:
        note("A label that joins several findings goes with the one that the map names.")
    merged_neighbours = [name for name, _ in groupby(new_names[old] for old in source.classes or ())]
    classes = tuple(dict.fromkeys(merged_neighbours))
    return replace(
        source,
        labels=[new_names[label] for label in source.labels],
        classes=classes or None,
        ordinal=source.ordinal and len(classes) == len(merged_neighbours),
        official=None,
    )


def _is_still_to_map(name: str, labels: Sequence[str], known: Sequence[str], label_map: LabelMap) -> bool:
    """Whether other data needs the map of a model's training, or has the model's classes already.

    Args:
        name: of the data.
        labels: its distinct labels.
        known: those, and the findings that they join.
        label_map: the model's.
    """
    new_names = list(dict.fromkeys(label_map.pairs.values()))
    if not set(map(str.casefold, known)) <= set(map(str.casefold, new_names)):
        strangers = label_map.not_among(known)
        if strangers and label_map.covers_the_rest:
            raise InputError(
                f"The model's labels were mapped from {listing(strangers)}, which {name} lacks. It has "
                f"{listing(labels, 20)}. Map those to {listing(new_names)}: --map-labels OLD=NEW,..."
            )
        return True
    may_be_old = any(map(label_map.listed, labels))
    if may_be_old and any(label_map.new_name(label).casefold() != label.casefold() for label in labels):
        raise InputError(
            f"The labels of {name} ({listing(labels)}) are the model's classes, but the map of its training "
            f"would change them. If they are still to be mapped, pass --map-labels "
            f"{shlex.quote(str(label_map))}. If they are mapped already: "
            f"--map-labels {shlex.quote(f'{labels[0]}={labels[0]}')}"
        )
    note(f"The labels of {name} are the model's classes already, and are not mapped.")
    return False


def _new_name(label: str, findings: Sequence[str], label_map: LabelMap) -> str:
    """A label's own new name, else that of the findings in it which the map lists, else that of the rest."""
    if label_map.listed(label):
        return label_map.new_name(label)
    of_findings = [label_map.listed(finding) for finding in findings]
    listed = sorted({name for name in of_findings if name})
    if len(listed) > 1:
        raise InputError(
            f"The label '{label}' would be both {' and '.join(listed)}. Choose for each such label, "
            f"by adding to --map-labels: {shlex.quote(f'{label}={listed[0]}')}"
        )
    if listed and (label_map.covers_the_rest or all(of_findings)):
        return listed[0]
    return label_map.new_name(label)


def _refuse_joined_findings(source: Source, mapped_labels: set[str]) -> None:
    """Refuse labels that join several findings, and that no map has given one class."""
    joined = {label: parts for label, parts in source.joined_findings().items() if label in mapped_labels}
    if joined:
        finding = joined[min(joined)][0]
        raise InputError(
            f"{source.name} has labels that join several findings ({listing(joined, 3)}). To read them as "
            "findings, pass --task multi-label. For one finding against the rest: "
            f"--map-labels {shlex.quote(f'{finding}={finding},{THE_REST}=other')}"
        )
