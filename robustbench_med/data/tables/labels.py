"""Renames and merges labels, and refuses those that are several findings in one."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading

_THE_REST = "*"


def with_labels_mapped(source: Source, spec: Reading) -> Source:
    """The source under --map-labels or, failing that, under the map of the model's training."""
    given = spec.map_labels or (spec.trained.map_labels if spec.trained else None)
    if not given:
        return source
    old_names = list(dict.fromkeys([*(source.classes or ()), *sorted(set(source.labels))]))
    joined, renames = joined_findings(source), {old.casefold(): new for old, new in given.items()}
    known = [name for name in old_names if name not in joined] + sorted(set().union(*joined.values()))
    folded = {name.casefold() for name in (*known, *joined)}
    strangers = [old for old in given if old.casefold() not in {*folded, _THE_REST}]
    if strangers and spec.map_labels:
        choices = listing(dict.fromkeys(known), 20)
        raise unknown("label", strangers[0], known, f"Choose from {choices}: --map-labels OLD=NEW")
    if not spec.map_labels and folded <= {new.casefold() for new in given.values()}:
        _check_mapped_already(source.name, old_names, given)
        return source
    if strangers and _THE_REST in given:
        raise InputError(
            f"The model's labels were mapped from {listing(strangers)}, which {source.name} lacks. It has "
            f"{listing(old_names, 20)}. Map those to {listing(dict.fromkeys(given.values()))}: "
            "--map-labels OLD=NEW,..."
        )
    new_names = {old: _new_name(old, joined.get(old, []), renames) for old in old_names}
    if changes := [f"{old} → {new}" for old, new in new_names.items() if old != new and old not in joined]:
        note(f"Labels are mapped: {listing(changes, 20)}.")
    if joined:
        note("A label that joins several findings goes with the one that the map names.")
    classes = tuple(name for name, _ in groupby(new_names[old] for old in source.classes or ()))
    keeps_order = len(classes) == len(set(classes))  # or grades that were apart are merged
    return replace(
        source,
        labels=[new_names[label] for label in source.labels],
        classes=tuple(dict.fromkeys(classes)) or None,
        ordinal=source.ordinal and keeps_order,
        official=None,
    )


def _check_mapped_already(name: str, labels: Sequence[str], given: Mapping[str, str]) -> None:
    """Take labels that are all a model's classes as they are, unless its map could mean them too."""
    renames = {old.casefold(): new.casefold() for old, new in given.items()}
    folded = [label.casefold() for label in labels]
    may_be_old = any(label in renames for label in folded)
    if may_be_old and any(renames.get(label, renames.get(_THE_REST, label)) != label for label in folded):
        as_trained = shlex.quote(",".join(f"{old}={new}" for old, new in given.items()))
        raise InputError(
            f"The labels of {name} ({listing(labels)}) are the model's classes, but the map of its training "
            f"would change them. If they are still to be mapped, pass --map-labels {as_trained}. "
            f"If they are mapped already: --map-labels {shlex.quote(f'{labels[0]}={labels[0]}')}"
        )
    note(f"The labels of {name} are the model's classes already, and are not mapped.")


def _new_name(label: str, findings: Sequence[str], renames: Mapping[str, str]) -> str:
    """A label's own new name, else that of the findings in it which are named, else that of the rest."""
    if label.casefold() in renames:
        return renames[label.casefold()]
    named = sorted({renames[each.casefold()] for each in findings if each.casefold() in renames})
    if len(named) > 1:
        raise InputError(
            f"The label '{label}' would be both {' and '.join(named)}. Choose for each such label, "
            f"by adding to --map-labels: {shlex.quote(f'{label}={named[0]}')}"
        )
    if named and (_THE_REST in renames or all(each.casefold() in renames for each in findings)):
        return named[0]
    return renames.get(_THE_REST, label)


def joined_findings(source: Source) -> dict[str, list[str]]:
    """The findings in each label such as `Edema|Mass`. Other signs count if each part is a label too."""
    labels = set(source.labels) - set(source.classes or ())
    parts = {label: [each.strip() for each in re.split("[|;,+]", label)] for label in sorted(labels)}
    return {
        label: own
        for label, own in parts.items()
        if len(own) > 1 and all(own) and ("|" in label or set(own) <= labels)
    }


def without_joined_findings(source: Source, unmapped: Source, spec: Reading) -> Source:
    """Refuse labels that join several findings, and that no map has given one class."""
    labels = set(source.labels)
    if not (joined := {label: own for label, own in joined_findings(unmapped).items() if label in labels}):
        return source
    if spec.as_released:
        return replace(source, outdated=[*source.outdated, "joined findings are a class"])
    finding = joined[min(joined)][0]
    raise InputError(
        f"{source.name} has labels that join several findings ({listing(joined, 3)}). To read them as "
        "findings, pass --task multi-label. For one finding against the rest: "
        f"--map-labels {shlex.quote(f'{finding}={finding},{_THE_REST}=other')}"
    )
