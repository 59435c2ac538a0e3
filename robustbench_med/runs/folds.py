"""Pools the runs of a cross-validation's folds into one run, and takes such a run apart again.

A pooled run is a run like any other. Its cells say each image's fold, and each of its models stands for one
model of every fold.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from statistics import fmean
from typing import Any

import numpy as np

from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.errors import InputError
from robustbench_med.core.folds import FOLD
from robustbench_med.core.storage import digest
from robustbench_med.formats.decision import Decision
from robustbench_med.formats.header import Epoch
from robustbench_med.formats.run import Cell, ModelRecord, Slot
from robustbench_med.runs.run import Run
from robustbench_med.runs.scales import shared_scales


def pooled_run(runs: Mapping[str, Run]) -> Run:
    """One run of all the folds' images. A cell that any fold lacks is unfinished.

    Args:
        runs: each fold's run, by the fold's name. They have the same classes, and name their models alike.
    """
    first, *_ = parts = list(runs.values())
    models = [
        _pooled_record({fold: run.model_of(model.slot(CLEAN)) for fold, run in runs.items()})
        for model in first.manifest.models
    ]
    planned = tuple(dict.fromkeys(slot for run in parts for slot in run.manifest.planned))
    finished = set(planned).intersection(*(set(run.manifest.planned) - set(run.unfinished) for run in parts))
    attributes: dict[str, dict[str, str]] = defaultdict(dict)
    for run in parts:
        for column, values in run.attributes.items():
            attributes[column].update(values)
    pooled_weights = {
        own.weights: model.weights for own, model in zip(first.manifest.models, models, strict=True)
    }
    pooled = replace(
        first.with_manifest(models=tuple(models), planned=planned, faults=shared_scales(parts)),
        cells=lambda: _pooled_cells(runs),
        unfinished=[slot for slot in planned if slot not in finished],
        costs=[
            cost.model_copy(update={"weights": pooled_weights[cost.weights]})
            for cost in first.costs
            if cost.weights in pooled_weights
        ],
        notes=list(dict.fromkeys(sentence for run in parts for sentence in run.notes)),
        attributes=dict(attributes),
        validation=lambda: iter(()),
        images_by_unit={unit: images for run in parts for unit, images in run.images_by_unit.items()},
        fold_runs=dict(runs),
    )
    data = first.manifest.dataset
    if data:
        pooled = pooled.with_manifest(data=data.model_copy(update={"spec": data.spec.replace(fold=None)}))
    cell = next(pooled.cells(), None)
    if cell is None:
        return pooled.with_protocol(n=sum(run.manifest.protocol.n for run in parts))
    attributes[FOLD].update({} if pooled.unit else zip(cell.ids, cell.folds, strict=True))
    return replace(
        pooled.with_protocol(images=cell.numbered_digest(), n=len(cell.ids)), attributes=dict(attributes)
    )


def _pooled_cells(runs: Mapping[str, Run]) -> Iterator[Cell]:
    """Read the folds side by side, and give each cell as soon as every fold has given its part."""
    waiting: dict[Slot, dict[str, Cell]] = defaultdict(dict)
    for cells in zip_longest(*(run.cells() for run in runs.values())):
        for fold, cell in zip(runs, cells, strict=True):
            if cell is not None:
                waiting[cell.slot][fold] = cell
                if len(waiting[cell.slot]) == len(runs):
                    parts = waiting.pop(cell.slot)
                    yield _pooled_cell({name: parts[name] for name in runs})


def _pooled_cell(cells: Mapping[str, Cell]) -> Cell:
    """The rows of the folds' cells, one fold after the other."""
    first, *_ = parts = list(cells.values())
    arrays: dict[str, Any] = {  # the labels, the probabilities, and whatever a view has marked
        field: np.concatenate([getattr(cell, field) for cell in parts])
        for field, value in vars(first).items()
        if isinstance(value, np.ndarray)
    }
    extras = [name for name in first.extras if all(name in cell.extras for cell in parts)]
    kinds = dict.fromkeys(kind for cell in parts for kind in cell.units)
    return replace(
        first,
        **arrays,
        ids=[image for cell in parts for image in cell.ids],
        groups=[group for cell in parts for group in cell.groups],
        folds=[fold for fold, cell in cells.items() for _ in cell.ids],
        extras={name: np.concatenate([cell.extras[name] for cell in parts]) for name in extras},
        units={
            kind: list(chain.from_iterable(cell.units.get(kind, [""] * len(cell.ids)) for cell in parts))
            for kind in kinds
        },
        task=first.task.of_folds([cell.task for cell in parts], [len(cell.ids) for cell in parts]),
        attributes={},
    )


def _pooled_record(records: Mapping[str, ModelRecord]) -> ModelRecord:
    """The record that stands for a model of each fold. Its header is the first's, with their mean history."""
    first, *_ = models = list(records.values())
    weights, fingerprints = [model.weights for model in models], [model.fingerprint for model in models]
    decisions = {fold: model.decision or Decision() for fold, model in records.items()}
    changes: dict[str, Any] = {
        "folds": tuple(records),
        "weights": digest(weights) if all(weights) else None,
        "fingerprint": digest(fingerprints) if all(fingerprints) else None,
        "decision": Decision.joined(decisions) if any(model.decision for model in models) else None,
        "files": {
            f"{name} (fold {fold})": sha256
            for fold, model in records.items()
            for name, sha256 in model.files.items()
        },
    }
    headers = [header for model in models if (header := model.header())]
    if len(headers) == len(models):
        history = [
            _mean_epoch(epochs) for epochs in zip(*(header.history for header in headers), strict=False)
        ]
        changes["details"] = headers[0].model_copy(update={"history": history})
    return first.model_copy(update=changes).with_caveats([text for model in models for text in model.caveats])


def _mean_epoch(epochs: Sequence[Epoch]) -> Epoch:
    """The same epoch of every fold's training, with the means of their losses and validation metrics."""
    means = {}
    for key in ("loss", *(epochs[0].model_extra or ())):
        values: list[Any] = [getattr(epoch, key, None) for epoch in epochs]
        means[key] = None if None in values else fmean(values)
    return epochs[0].model_copy(update=means)


def runs_of_folds(run: Run) -> dict[str, Run]:
    """Each fold's part of a pooled run, with that fold's own models and decisions. Any other run has none."""
    kinds = {model.folds for model in run.manifest.models}
    if all(len(folds) < 2 for folds in kinds):
        return {}
    if len(kinds) > 1:
        raise InputError(f"The models of {run.path} have different folds. Store each in a run of its own.")
    cells = list(run.cells())
    return {fold: _run_of_fold(run, cells, fold) for fold in kinds.pop()} if cells else {}


def _run_of_fold(run: Run, pooled_cells: Sequence[Cell], fold: str) -> Run:
    cells = [replace(cell.of_fold(fold), folds=()) for cell in pooled_cells]
    origin = run.fold_runs.get(fold, run)  # a file with a fold column is the origin of all its folds
    models = []
    for model in run.manifest.models:
        own = origin.model_of(model.slot(CLEAN))
        decision = model.decision and model.decision.of_folds.get(fold, model.decision)
        changes = {"folds": (), "decision": decision, "caveats": model.caveats}
        models.append(own.model_copy(update=changes))
    part = run.with_manifest(models=tuple(models), data=origin.manifest.data).with_protocol(
        images=cells[0].numbered_digest(),
        n=len(cells[0].ids),
        fingerprint=origin.manifest.protocol.fingerprint,
    )
    return replace(part, path=origin.path, cells=lambda: iter(cells), costs=origin.costs, fold_runs={})
