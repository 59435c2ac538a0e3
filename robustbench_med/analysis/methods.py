"""Tells which models are seeds of one method, and names the methods."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import listing, warn
from robustbench_med.core.storage import digest
from robustbench_med.formats.run import ModelRecord


def method_names(records: Sequence[ModelRecord], origins: Sequence[Path]) -> list[str]:
    """Each model's method. `origins` are the runs that the models come from.

    Models with the same settings, or failing those the same name, and different seeds are one method.
    """
    seeds_of = Counter(name for name, _ in {(record.name, record.seed) for record in records})
    stems = [record.name if seeds_of[record.name] > 1 else _without_seed(record) for record in records]
    methods = _members_of_methods(records, stems, origins)
    labels = [_label([records[i] for i in members], {stems[i] for i in members}) for members in methods]
    _warn_of_split_seeds(records, stems)
    names, used = [""] * len(records), Counter[str]()
    for label, members in zip(labels, methods, strict=True):
        name = label if labels.count(label) == 1 else f"{label} ({origins[members[0]].resolve().name})"
        used[name] += 1
        places = dict.fromkeys(origins[index] for index in members)
        if len(places) > 1 and not records[members[0]].settings():
            warn(f"The models '{name}' of {listing(places)} are taken as seeds of one method, by name.")
        elif len({stems[index] for index in members}) > 1:
            models = listing(records[index].name for index in members)
            note(f"{models} differ only in their seed, so they are one method, '{name}'.")
        _warn_of_twins(name, [records[index] for index in members])
        for index in members:
            names[index] = name if used[name] == 1 else f"{name} {used[name]}"
    return names


def _how_run(record: ModelRecord) -> dict[str, Any]:
    """What sets a foreign model's predictions apart from those of the same weights, run otherwise."""
    return {
        key: each for key, each in record.description()[0].items() if key not in ("transform", "computes_on")
    }


def _warn_of_split_seeds(records: Sequence[ModelRecord], stems: Sequence[str]) -> None:
    """Warn of models that look like seeds of one method and are not, as after an edit between two seeds."""
    for stem in dict.fromkeys(stems):
        own = [record for record, each in zip(records, stems, strict=True) if each == stem]
        facts = [record.settings() or _how_run(record) for record in own]
        keys = [
            key
            for key in dict.fromkeys(k for each in facts for k in each)
            if len({str(each.get(key)) for each in facts}) > 1
        ]
        if keys and all(facts) and len({record.seed for record in own}) == len(own):
            warn(
                f"The seeds {listing(record.seed for record in own)} of '{stem}' differ in "
                f"{listing(keys, 4)}, so they are not one method. If some were made before an edit, make "
                "those again."
            )


def _warn_of_twins(method: str, records: Sequence[ModelRecord]) -> None:
    known = [record.fingerprint for record in records if record.fingerprint]
    if len(set(known)) < len(known):
        caveat(f"Some seeds of '{method}' are the same model, so its variation over seeds is too small.")


def shared_encoder_notes(records: Sequence[ModelRecord], methods: Sequence[str]) -> list[str]:
    """Warn of methods whose seeds are heads on one encoder, and give the sentence for their figures."""
    encoders = Counter(
        (method, header.initial_encoder_digest)
        for record, method in zip(records, methods, strict=True)
        if (header := record.header()) and header.initial_encoder_digest
    )
    if not (sharing := list(dict.fromkeys(method for (method, _), count in encoders.items() if count > 1))):
        return []
    whose = "The seeds" if set(sharing) == set(methods) else f"Seeds of {listing(sharing, 20)}"
    warn(
        sentence := f"{whose} share an encoder, so they vary the heads alone, and whole trainings vary more."
    )
    return [sentence]


def _members_of_methods(
    records: Sequence[ModelRecord], stems: Sequence[str], origins: Sequence[Path]
) -> list[list[int]]:
    """Where models of one kind share a seed, their names tell them apart or, failing those, their runs."""
    kinds = [
        digest(record.settings() or [stem, _how_run(record)])
        for record, stem in zip(records, stems, strict=True)
    ]
    seeds = [record.seed for record in records]
    by_name = {key[0] for key, count in Counter(zip(kinds, seeds, strict=True)).items() if count > 1}
    by_run = {key[:2] for key, count in Counter(zip(kinds, stems, seeds, strict=True)).items() if count > 1}
    methods = defaultdict(list)
    for index, (kind, stem, origin) in enumerate(zip(kinds, stems, origins, strict=True)):
        methods[kind, stem if kind in by_name else None, origin if (kind, stem) in by_run else None].append(
            index
        )
    return list(methods.values())


def _label(records: Sequence[ModelRecord], stems: set[str]) -> str:
    """The name that a method's models share but for their seeds or, failing that, their recipe's."""
    first = records[0]
    if len(records) == 1:
        return first.name
    if len(stems) == 1 and "" not in stems:
        return next(iter(stems))
    return "+".join([header.method, *first.views]) if (header := first.header()) else first.name


def _without_seed(record: ModelRecord) -> str:
    """The name without its seed: `simplex` for `simplex-seed42` or `simplex_42`."""
    return re.sub(rf"([-_. /]s?|[-_. ]?seed[-_=]?|^){record.seed}(?!\d)", "", record.name).strip("-_/")
