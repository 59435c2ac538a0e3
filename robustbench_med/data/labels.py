"""Renames and merges labels, and refuses those that are several findings in one."""

import re
import shlex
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
    renames, folded = (
        {old.casefold(): new for old, new in given.items()},
        {name.casefold() for name in old_names},
    )
    strangers = [old for old in given if old.casefold() not in {*folded, _THE_REST}]
    if strangers and spec.map_labels:
        raise unknown(
            "label", strangers[0], old_names, f"Choose from {listing(old_names, 20)}: --map-labels OLD=NEW"
        )
    if strangers and folded <= {new.casefold() for new in given.values()}:
        return source  # this data has the new names already
    if strangers and _THE_REST in given:
        raise InputError(
            f"The model's labels were mapped from {listing(strangers)}, which {source.name} lacks. It has "
            f"{listing(old_names, 20)}. Map those to {listing(dict.fromkeys(given.values()))}: "
            "--map-labels OLD=NEW,..."
        )
    new_names = {old: renames.get(old.casefold(), renames.get(_THE_REST, old)) for old in old_names}
    note(
        "Labels are mapped: "
        + listing((f"{old} → {new}" for old, new in new_names.items() if old != new), 20)
        + "."
    )
    classes = tuple(name for name, _ in groupby(new_names[old] for old in source.classes or ()))
    keeps_order = len(classes) == len(set(classes))  # or grades that were apart are merged
    return replace(
        source,
        labels=[new_names[label] for label in source.labels],
        classes=tuple(dict.fromkeys(classes)) or None,
        ordinal=source.ordinal and keeps_order,
        official=None,
    )


def without_joined_findings(source: Source, spec: Reading) -> Source:
    """Refuse labels such as `Edema|Mass`. Other signs than a bar count if each part is a label too."""
    labels = set(source.labels) - set(source.classes or ())
    parts = {label: [each.strip() for each in re.split("[|;,+]", label)] for label in sorted(labels)}
    joined = [
        label
        for label, own in parts.items()
        if len(own) > 1 and all(own) and ("|" in label or set(own) <= labels)
    ]
    if not joined:
        return source
    if spec.as_released:
        return replace(source, outdated=[*source.outdated, "joined findings are a class"])
    finding = parts[joined[0]][0]
    with_it = [f"{label}={finding}" for label in parts if finding in parts[label]]
    example = ",".join([*with_it, f"{_THE_REST}=other"]) if len(with_it) <= 8 else "OLD=NEW,..."
    raise InputError(
        f"{source.name} has labels that join several findings ({listing(joined, 3)}). That is "
        "multi-label data, "
        f"which is not read. Give each image one class, as in: --map-labels {shlex.quote(example)}"
    )
