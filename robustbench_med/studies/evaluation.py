"""The step that evaluates all the methods of a seed, in one sweep so that they share images and encoders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import torch

from robustbench_med.data.dataset import Dataset
from robustbench_med.errors import listing
from robustbench_med.evaluation.job import Job
from robustbench_med.evaluation.pairing import check_leaks
from robustbench_med.evaluation.roster import checkpoint_record
from robustbench_med.evaluation.sweep import Entrant, slot_of
from robustbench_med.models.checkpoint import Checkpoint, Header
from robustbench_med.runs.folder import Run, protocol_changes
from robustbench_med.runs.schema import ModelRecord, Slot
from robustbench_med.studies.definition import Entry
from robustbench_med.studies.steps import DONE, Calibrate, Status, Train


@dataclass(frozen=True)
class Evaluate:
    kind: ClassVar[str] = "evaluate"
    name: ClassVar[str] = "all methods"
    needs: ClassVar[None] = None
    models: Sequence[tuple[Entry, Train | Calibrate]]
    seed: int
    data: Dataset
    job: Job
    out: Path

    def slots(self) -> list[Slot]:
        conditions = self.job.plan.conditions(self.data.record.name)
        records = [ModelRecord(name=entry.name, seed=self.seed) for entry, _ in self.models]
        return [slot_of(record, each) for record in records for each in conditions]

    def status(self) -> Status:
        """A finished run stands by its manifest: without its checkpoints, and from any type of device."""
        run, here, total = Run(self.out), self.job.sweep([], self.data), len(self.slots())
        if not run.cell_paths():
            return Status("to do", f"0 of {total} cells")
        manifest = run.manifest()
        there = replace(here, device=torch.device(manifest.protocol.device_type or "cpu"))
        if changes := protocol_changes(manifest.protocol, there.protocol, strict=True):
            return Status("conflict", listing(changes))
        records = {record.name: record for record in manifest.models if record.seed == self.seed}
        done, stale, orphans = 0, [], []
        for entry, step in (model for model in self.models if model[0].name in records):
            record = records[entry.name]
            found = [(run.stored_key(slot), key) for slot, key in there.keys_of([record]).items()]
            if matches := [stored == key for stored, key in found if stored]:
                at_hand = step.status() == DONE
                same = not at_hand or record.weights == _record(entry, Checkpoint.load(step.out)).weights
                stale += [entry.name] * (not (same and all(matches) and _is_of(record, entry, step)))
                orphans += [entry.name] * (not at_hand)
                done += len(matches)
        if stale:
            return Status("conflict", f"it has other predictions for {listing(stale, 3)}")
        if done == total:
            return Status("done", f"{done} of {total} cells, on {there.device}")
        if changes := protocol_changes(manifest.protocol, here.protocol, strict=True):
            return Status("conflict", f"it is unfinished, and {listing(changes)}")
        if orphans:
            return Status("conflict", f"it is unfinished, and models/ lacks {listing(orphans, 3)}")
        return Status("started" if done else "to do", f"{done} of {total} cells")

    def run(self) -> None:
        job, loaded = self.job, [(entry, Checkpoint.load(step.out)) for entry, step in self.models]
        roster = [(entry.name, checkpoint) for entry, checkpoint in loaded]
        check_leaks(roster, self.data, job.split, self.data.rows(job.split, job.limit))
        entrants = [
            Entrant(_record(e, each), each.classifier(e.sampling).to(job.device)) for e, each in loaded
        ]
        replace(job, out=self.out).run(entrants, self.data)


def _record(entry: Entry, checkpoint: Checkpoint) -> ModelRecord:
    return checkpoint_record(entry.name, checkpoint, entry.sampling).model_copy(update={"name": entry.name})


def _is_of(record: ModelRecord, entry: Entry, step: Train | Calibrate) -> bool:
    if "job" not in record.details:
        return False
    sampled_so = record.details.get("sampling") in (None, entry.sampling.record())
    return sampled_so and step.made(Header.model_validate(record.details))
