"""The view that averages several models' probabilities into those of one."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustbench_med.core.classes import sorted_classes
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.storage import digest
from robustbench_med.core.version import versions
from robustbench_med.formats.run import Cell, ModelRecord, with_seed
from robustbench_med.runs.comparable import comparable
from robustbench_med.runs.run import Run
from robustbench_med.runs.scales import only_searched, shared_scales
from robustbench_med.tasks import Feature, task_named
from robustbench_med.tasks.task import Outputs

DEFAULT_NAME = "ensemble"


def ensemble_of(runs: Sequence[Run], name: str) -> Run:
    """A run of one model: the mean of all the runs' models, under each condition that they all have.

    A model that several runs hold, as its weights show, counts once.
    """
    if not name.strip() or not name.isprintable():
        raise InputError("Give the ensemble a name of printable characters: --name NAME")
    for run in runs:
        task_named(run.manifest.protocol.task).require(Feature.ENSEMBLE)
    runs = comparable(runs)
    members: dict[object, ModelRecord] = {}
    found: dict[Condition, dict[object, Outputs]] = defaultdict(dict)
    images: Cell | None = None
    for run in runs:
        run.warn_if_unfinished()
        for cell in run.cells():
            record = run.model_of(cell.slot)
            members.setdefault(key := record.weights or (run.path, record.name, record.seed), record)
            cell = cell.sorted_by_id()
            images = images or replace(cell, extras={})  # comparable cells share their ids and labels
            found[cell.slot.condition][key] = cell.probabilities
    if images is None or len(members) < 2:
        raise InputError(f"An ensemble needs two different models, and there is {len(members)}. Add runs.")
    planned = dict.fromkeys(slot.condition for run in runs for slot in run.manifest.planned)
    shared = [each for each in planned if len(found[each]) == len(members)]
    if not shared:
        raise InputError("The models have no condition in common. Evaluate them under the same ones.")
    if unshared := [each for each in planned if each not in shared]:
        warn(f"Left out of {name}, as not evaluated with every member: {listing(unshared, 5)}.")

    order = sorted(members, key=str)  # so that the order of the runs changes no bit
    means = {c: np.mean([found[c][key] for key in order], axis=0) for c in shared}
    record = ModelRecord(
        name=name,
        weights=digest([members[key].weights or _digest_of(found[shared[0]][key]) for key in order]),
        members=tuple(with_seed(each.name, each.seed) for each in members.values()),
        seen=tuple(sorted({seen for each in members.values() for seen in each.seen_corruptions()})),
        adapted=any(each.adapted for each in members.values()),
        folds=sorted_classes(set(images.folds)),
        caveats=tuple(dict.fromkeys(caveat for member in members.values() for caveat in member.caveats)),
    )
    cells = [replace(images, slot=record.slot(c), probabilities=means[c]) for c in shared]
    leading = next((run for run in runs if run.manifest.protocol.origin == "sweep"), runs[0])
    manifest = leading.manifest.model_copy(
        update={
            "models": (record,),
            "planned": tuple(cell.slot for cell in cells),
            "conditions": {
                c: key for run in runs for c, key in run.manifest.conditions.items() if c in shared
            },
            "sources": {c: key for run in runs for c, key in run.manifest.sources.items() if c in shared},
            "faults": shared_scales(runs),
            "searched": only_searched([run.manifest for run in runs]),
            "envelopes": (),
            "versions": leading.manifest.versions | versions(),
        }
    )
    return Run(
        leading.path, manifest, lambda: iter(cells), notes=leading.notes, attributes=leading.attributes
    )


def _digest_of(probabilities: Outputs) -> str:
    """What stands for the weights of imported predictions."""
    return hashlib.sha256(probabilities.tobytes()).hexdigest()
