"""Tells which models are seeds of one method, and names the methods."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import listing, warn
from robustbench_med.core.storage import digest
from robustbench_med.formats.run import ModelRecord


@dataclass(frozen=True, eq=False)
class _Model:
    record: ModelRecord
    origin: Path  # its run
    stem: str  # its name without its seed


def method_names(records: Sequence[ModelRecord], origins: Sequence[Path]) -> list[str]:
    """The name of each model's method.

    Models with different seeds and the same settings, or failing those the same name, are one method.
    Methods that would have the same name are told apart by their run's folder, and then by a number.

    Args:
        records: the models.
        origins: for each model, the run that it comes from.
    """
    seeds_by_name = Counter(name for name, _ in {(record.name, record.seed) for record in records})
    models = [
        _Model(record, origin, record.name if seeds_by_name[record.name] > 1 else _without_seed(record))
        for record, origin in zip(records, origins, strict=True)
    ]
    methods = _grouped_into_methods(models)
    labels = [_label(seeds) for seeds in methods]
    _warn_of_split_seeds(models)
    names, uses = {}, Counter[str]()
    for label, seeds in zip(labels, methods, strict=True):
        name = label if labels.count(label) == 1 else f"{label} ({seeds[0].origin.resolve().name})"
        _explain_grouping(name, seeds)
        uses[name] += 1
        for model in seeds:
            names[model] = name if uses[name] == 1 else f"{name} {uses[name]}"
    return [names[model] for model in models]


def shared_encoder_notes(records: Sequence[ModelRecord], methods: Sequence[str]) -> list[str]:
    """Warn of methods whose seeds are heads on one encoder, and give the sentence for their figures."""
    heads = Counter[tuple[str, str]]()
    for record, method in zip(records, methods, strict=True):
        header = record.header()
        if header and header.initial_encoder_digest:
            heads[method, header.initial_encoder_digest] += 1
    sharing = list(dict.fromkeys(method for (method, _), count in heads.items() if count > 1))
    if not sharing:
        return []
    whose = "The seeds" if set(sharing) == set(methods) else f"Seeds of {listing(sharing, 20)}"
    sentence = f"{whose} share an encoder, so they vary the heads alone, and whole trainings vary more."
    warn(sentence)
    return [sentence]


def one_model_notes(records: Sequence[ModelRecord], methods: Sequence[str]) -> list[str]:
    """Warn of probes and zero-shot models with several seeds, and give the sentence for their figures."""
    seeds = defaultdict(list)
    for record, method in zip(records, methods, strict=True):
        seeds[method].append(record)
    repeated = [method for method, own in seeds.items() if len(own) > 1 and _are_one_by_design(own)]
    if not repeated:
        return []
    sentence = (
        f"Nothing in {listing(repeated, 20)} depends on the seed, so the seeds are one model, and their "
        "spread is no evidence of stability."
    )
    warn(sentence)
    return [sentence]


def _are_one_by_design(seeds: Sequence[ModelRecord]) -> bool:
    """Whether a method's seeds are a probe, or one zero-shot model and not one that was tuned for each."""
    if header := seeds[0].header():
        return header.is_probe
    return bool(seeds[0].prompts()) and len({record.fingerprint for record in seeds}) == 1


def _grouped_into_methods(models: Sequence[_Model]) -> list[list[_Model]]:
    """The models of each kind. Two of a kind with one seed are parted by name, or else by run."""
    kinds = {
        model: digest(model.record.settings() or [model.stem, _how_run(model.record)]) for model in models
    }
    with_seed = Counter((kinds[model], model.record.seed) for model in models)
    with_name_and_seed = Counter((kinds[model], model.stem, model.record.seed) for model in models)
    parted_by_name = {kind for (kind, _), count in with_seed.items() if count > 1}
    parted_by_run = {(kind, stem) for (kind, stem, _), count in with_name_and_seed.items() if count > 1}
    methods = defaultdict(list)
    for model, kind in kinds.items():
        stem = model.stem if kind in parted_by_name else None
        origin = model.origin if (kind, model.stem) in parted_by_run else None
        methods[kind, stem, origin].append(model)
    return list(methods.values())


def _how_run(record: ModelRecord) -> dict[str, Any]:
    """What sets a foreign model's predictions apart from those of the same weights, run otherwise."""
    description, _ = record.description()
    return {key: value for key, value in description.items() if key not in ("transform", "computes_on")}


def _label(seeds: Sequence[_Model]) -> str:
    """The name that a method's models share but for their seeds or, failing that, their recipe's."""
    first, stems = seeds[0].record, {model.stem for model in seeds}
    if len(seeds) == 1:
        return first.name
    if len(stems) == 1 and "" not in stems:
        return stems.pop()
    header = first.header()
    return "+".join([header.method, *first.views]) if header else first.name


def _without_seed(record: ModelRecord) -> str:
    """The name without its seed: `simplex` for `simplex-seed42` or `simplex_42`."""
    return re.sub(rf"([-_. /]s?|[-_. ]?seed[-_=]?|^){record.seed}(?!\d)", "", record.name).strip("-_/")


def _explain_grouping(method: str, seeds: Sequence[_Model]) -> None:
    """Say why these models are taken for one method where that is not plain, and if some are the same."""
    origins = dict.fromkeys(model.origin for model in seeds)
    if len(origins) > 1 and not seeds[0].record.settings():
        warn(f"The models '{method}' of {listing(origins)} are taken as seeds of one method, by name.")
    elif len({model.stem for model in seeds}) > 1:
        names = listing(model.record.name for model in seeds)
        note(f"{names} differ only in their seed, so they are one method, '{method}'.")
    records = [model.record for model in seeds]
    fingerprints = [record.fingerprint for record in records if record.fingerprint]
    if len(set(fingerprints)) < len(fingerprints) and not _are_one_by_design(records):
        caveat(f"Some seeds of '{method}' are the same model, so its variation over seeds is too small.")


def _warn_of_split_seeds(models: Sequence[_Model]) -> None:
    """Warn of models that look like seeds of one method and are not, as after an edit between two seeds."""
    for stem in dict.fromkeys(model.stem for model in models):
        records = [model.record for model in models if model.stem == stem]
        seeds = [record.seed for record in records]
        all_settings = [record.settings() or _how_run(record) for record in records]
        keys = dict.fromkeys(key for settings in all_settings for key in settings)
        differing = [key for key in keys if len({str(settings.get(key)) for settings in all_settings}) > 1]
        if differing and all(all_settings) and len(set(seeds)) == len(seeds):
            warn(
                f"The seeds {listing(seeds)} of '{stem}' differ in {listing(differing, 4)}, so they are not "
                "one method. If some were made before an edit, make those again."
            )
