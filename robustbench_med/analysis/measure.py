"""Scores the cells of runs. Every command's figures start here."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from robustbench_med.analysis.methods import method_names, shared_encoder_notes
from robustbench_med.analysis.results import (
    Basis,
    CellResult,
    ModelCost,
    ModelResults,
    Provenance,
    Results,
    in_reading_order,
    intervals_of,
    marked_adapted,
)
from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.conditions import Condition, blur_caveat
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.storage import digest
from robustbench_med.formats.run import Cell, Cost, Manifest, ModelRecord, Slot
from robustbench_med.metrics.naming import misnaming
from robustbench_med.metrics.sample import DEFAULT_BINS, checked_bins
from robustbench_med.metrics.scoring import compute, defined
from robustbench_med.runs.comparable import comparable
from robustbench_med.runs.run import Run
from robustbench_med.runs.seen import is_seen
from robustbench_med.tasks import task_named


@dataclass
class _Scored:
    """A model's cells so far. They may come from several runs."""

    record: ModelRecord
    run: Run
    seen_corruptions: list[str]
    cells: dict[Condition, CellResult] = field(default_factory=dict)
    found_caveats: list[str] = field(default_factory=list)  # that its predictions show


def measure(
    runs: Sequence[Run], *, bins: int | None = None, as_stored: bool = False, names_are_methods: bool = False
) -> Results:
    """Score runs of the same test together, and on any subgroups. An unfinished run gets a warning.

    Args:
        bins: of the calibration errors; by default those that the runs were stored with.
        as_stored: list models and corruptions as their cells come, not as they were asked for.
        names_are_methods: a model's name is its method's, as in a study.
    """
    runs, bins = comparable(runs), settled_bins(runs, bins)
    for run in runs:
        run.warn_if_unfinished()
    if subgroups := next((run.subgroups for run in runs if run.subgroups), {}):
        runs = [run.in_memory() for run in runs]
    results = _measured(runs, bins, as_stored, names_are_methods)
    parts, rests = {}, {}
    everyone = frozenset[str]().union(*subgroups.values())
    with quietly():  # all was said of the whole
        for name, ids in subgroups.items():
            parts[name] = _measured([run.on_images(ids) for run in runs], bins, as_stored, names_are_methods)
            if others := everyone - ids:
                rests[name] = _measured(
                    [run.on_images(others) for run in runs], bins, as_stored, names_are_methods
                )
    return results.model_copy(update={"subgroups": parts, "rests": rests})


def _measured(runs: Sequence[Run], bins: int, as_stored: bool, names_are_methods: bool) -> Results:
    scored, stored = _score_models(runs, bins)
    order = stored if as_stored else [*(slot for run in runs for slot in run.manifest.planned), *stored]
    scored = _in_order(scored, order)
    methods = [each.record.name for each in scored]
    with collected_caveats() as of_seeds:
        if not names_are_methods:
            methods = method_names([each.record for each in scored], [each.run.path for each in scored])
    methods = [marked_adapted(name, each.record.adapted) for name, each in zip(methods, scored, strict=True)]
    found = {slot.condition for slot in stored}
    conditions = in_reading_order([slot.condition for slot in order if slot.condition in found])
    costs = _costs_by_weights([cost for run in runs for cost in run.costs], scored)
    any_cell = next((cell for each in scored for cell in each.cells.values()), None)
    basis = _basis([run.manifest for run in runs], bins, any_cell.groups_by_class if any_cell else {})
    task = task_named(runs[0].manifest.protocol.task)
    notes = [text for run in runs for text in run.notes]
    notes += shared_encoder_notes([each.record for each in scored], methods)
    return Results(
        basis=basis,
        metrics=dict(task.metrics(basis.classes)),
        headlines=task.headlines(basis.ordinal),
        conditions=tuple(conditions),
        models=tuple(
            _model_results(each, method, conditions, costs.get(each.record.weights))
            for each, method in zip(scored, methods, strict=True)
        ),
        unfinished=tuple(slot for run in runs for slot in run.unfinished),
        runs=tuple(_provenance(run.manifest) for run in runs),
        views=tuple(runs[0].views),
        notes=tuple(dict.fromkeys(notes)),
        input_caveats=(*_input_caveats(runs, scored, conditions), *of_seeds),
    )


def _input_caveats(
    runs: Sequence[Run], scored: Sequence[_Scored], conditions: Sequence[Condition]
) -> tuple[str, ...]:
    """The caveats that the runs have stored or that views have raised, and those that their figures show."""
    caveats = [sentence for model in scored for sentence in (*model.record.caveats, *model.found_caveats)]
    sizes = {run.manifest.protocol.size for run in runs}
    caveats += filter(None, (blur_caveat(conditions, size) for size in sizes if size))
    return tuple(dict.fromkeys(caveats))


def measure_cell(cell: Cell, bins: int, *, seen: bool = False) -> CellResult:
    """Every metric of a cell's task, with its resamples and interval."""
    task = cell.task
    sample = task.sample(cell.labels, cell.probabilities, cell.classes, cell.groups, bins)
    computed, metrics = compute(sample, task.declared_metrics()), task.metrics(cell.classes)
    values = {key: defined(each.values[0]) for key, each in computed.items()}
    floors = {
        each.floor_key: each.floor(sample) for each in metrics.values() if each.floor and each.floor_key
    }
    resamples = {key: each for key, each in computed.items() if metrics[key].has_interval}
    return CellResult(
        values=values | floors,
        intervals=intervals_of(resamples),
        resamples=resamples,
        collapse=task.collapse(sample),
        seen=seen,
        decisions=task.decisions(sample)[np.argsort(cell.ids)].astype(np.int16).tobytes(),
        groups_found=task.groups_found(sample),
        groups_by_class=dict(zip(cell.classes, sample.groups_by_class.tolist(), strict=True)),
        curves=task.curves(sample),
    )


def settled_bins(runs: Sequence[Run], asked: int | None) -> int:
    """The bins that were asked for, else those that the runs were stored with, else the default."""
    if asked is not None:
        return checked_bins(asked)
    stored = sorted({run.manifest.bins for run in runs if run.manifest.bins})
    if len(stored) > 1:
        warn(f"The runs were stored with {listing(stored)} bins. All are scored with {DEFAULT_BINS}.")
    elif stored and stored[0] != DEFAULT_BINS:
        say = note if all(run.manifest.bins for run in runs) else warn  # it changes the other runs' figures
        say(f"Calibration errors have {stored[0]} bins in every run, as chosen with `score --bins`.")
    return stored[0] if len(stored) == 1 else DEFAULT_BINS


def check_has_cells(results: Results) -> Results:
    """Refuse results of runs that were stopped before their first cell."""
    if not results.models:
        raise InputError("The run has no finished cell. Repeat the command that started it.")
    return results


def _score_models(runs: Sequence[Run], bins: int) -> tuple[list[_Scored], list[Slot]]:
    """Each model, and the slots as they came. Without known weights, a model belongs to its run alone."""
    models: dict[tuple[str, int | None, str], _Scored] = {}
    stored = []
    for run in runs:
        for cell in run.cells():
            record = run.model_of(cell.slot)
            key = (record.name, record.seed, record.weights or str(run.path))
            if key not in models:
                models[key] = _Scored(record, run, record.seen_corruptions())
            seen = is_seen(cell.slot.corruption, models[key].seen_corruptions)
            result, earlier = measure_cell(cell, bins, seen=seen), models[key].cells.get(cell.slot.condition)
            loss = cell.task.headlines(ordinal=False).loss
            if earlier and not math.isclose(
                earlier.values[loss] or 0, result.values[loss] or 0, rel_tol=0.01
            ):
                raise InputError(
                    f"{models[key].run.path} and {run.path} hold different predictions of {cell.slot}, "
                    "though its weights and code are the same. Evaluate one of them under another --name."
                )
            models[key].cells[cell.slot.condition] = result
            stored.append(cell.slot)
            if cell.slot.condition.is_clean and not record.views:
                with collected_caveats() as models[key].found_caveats:
                    _warn_if_misnamed(cell, record)
    return list(models.values()), stored


def _warn_if_misnamed(cell: Cell, record: ModelRecord) -> None:
    sample = cell.task.sample(cell.labels, cell.probabilities, cell.classes, cell.groups, DEFAULT_BINS)
    if not (renamed := cell.task.better_naming(sample)):
        return
    caveat(misnaming(record.name, renamed), "Check the labels, and the order of the outputs.")


def _in_order(scored: list[_Scored], slots: Sequence[Slot]) -> list[_Scored]:
    """The models of one name together, and otherwise as the slots name them."""
    models = list(dict.fromkeys((slot.model, slot.seed) for slot in slots))
    names = [name for name, _ in models]
    return sorted(
        scored,
        key=lambda each: (names.index(each.record.name), models.index((each.record.name, each.record.seed))),
    )


def _model_results(
    scored: _Scored, method: str, conditions: Sequence[Condition], cost: Cost | None
) -> ModelResults:
    record, header = scored.record, scored.record.header()
    description, assumed = record.description()
    return ModelResults(
        method=method,
        name=record.name,
        seed=record.seed,
        cells={each: scored.cells[each] for each in conditions if each in scored.cells},
        weights=record.weights,
        training=record.training(),
        identity=record.weights or digest(str(scored.run.path.resolve()), record.name, record.seed),
        settings=record.settings(),
        seen_corruptions=tuple(scored.seen_corruptions),
        adapted=record.adapted,
        threshold=record.threshold,
        files=record.files,
        description=description,
        assumed=assumed,
        members=record.members,
        history=tuple(header.history) if header else (),
        cost=ModelCost(setup=cost.setup, **cost.model_dump(include=set(ModelCost.model_fields)))
        if cost
        else None,
    )


def _costs_by_weights(costs: Sequence[Cost], scored: Sequence[_Scored]) -> dict[str | None, Cost]:
    """Each model's cost in the newest setup that all profiled models share or, failing one, in its newest."""
    held = {each.record.weights for each in scored} - {None}
    by_setup: dict[str, dict[str | None, Cost]] = defaultdict(dict)
    newest = {}
    for cost in (each for each in costs if each.weights in held):
        newest[cost.weights] = cost
        by_setup[cost.setup] = by_setup.pop(cost.setup, {}) | {cost.weights: cost}
    return next((each for each in reversed(by_setup.values()) if len(each) == len(newest)), newest)


def _basis(manifests: Sequence[Manifest], bins: int, groups_by_class: dict[str, int]) -> Basis:
    """Of runs that are comparable, so the first that knows its data speaks for all."""
    manifest = next((each for each in manifests if each.dataset), manifests[0])
    protocol, data = manifest.protocol, manifest.dataset
    official, _, size = (data.official or "" if data else "").partition("_")
    whole = (size, protocol.size, protocol.split, protocol.limit) == ("224", 224, "test", None)
    return Basis(
        n=protocol.n,
        classes=protocol.classes,
        ordinal=any(each.protocol.ordinal for each in manifests),
        bins=bins,
        task=protocol.task,
        dataset=data.name if data else "",
        split=protocol.split or "",
        split_by=data.spec.split_by if data else "",
        official=official if whole else "",
        groups_by_class=groups_by_class,
    )


def _provenance(manifest: Manifest) -> Provenance:
    names = tuple(dict.fromkeys(model.name for model in manifest.models))
    return Provenance(
        models=names,
        protocol=manifest.protocol,
        device=manifest.device,
        versions=manifest.versions,
        skipped=manifest.dataset.skipped_count if manifest.dataset else 0,
    )
