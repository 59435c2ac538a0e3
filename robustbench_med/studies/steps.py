"""The kinds of work in a study. Each can tell from the files whether it is done, so nothing else is kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.dataset import Dataset
from robustbench_med.errors import InputError, listing
from robustbench_med.evaluation.calibrate import calibrate
from robustbench_med.evaluation.job import Job
from robustbench_med.evaluation.pairing import check_leaks
from robustbench_med.evaluation.roster import checkpoint_record
from robustbench_med.evaluation.sweep import Entrant
from robustbench_med.models.checkpoint import Checkpoint, job_of, weights_digest
from robustbench_med.ranks import ALONE
from robustbench_med.runs.folder import Run, protocol_changes
from robustbench_med.runs.schema import ModelRecord
from robustbench_med.storage import exclusive
from robustbench_med.studies.definition import Entry
from robustbench_med.training.job import Training
from robustbench_med.training.state import State


class Status(NamedTuple):
    state: Literal["done", "started", "to do", "conflict"]
    detail: str = ""


DONE, TO_DO = Status("done"), Status("to do")


@dataclass(frozen=True)
class Train:
    kind: ClassVar[str] = "train"
    name: str
    training: Training
    needs: "Train | None"  # whose encoder it takes

    @property
    def out(self) -> Path:
        return self.training.out

    def status(self) -> Status:
        if self.needs and self.needs.status() != DONE:
            return TO_DO
        training = self.training
        if self.out.exists():
            other = Status("conflict", "it has another recipe, seed, encoder or dataset")
            return DONE if job_of(self.out) == training.job else other
        try:
            return Status("started") if State.resume(training.state_path, training.job).step else TO_DO
        except InputError:
            return Status("conflict", "another training of it is unfinished")

    def run(self, job: Job) -> None:
        self.training.run(job.device, job.precision, overwrite=job.overwrite)


@dataclass(frozen=True)
class Calibrate:
    kind: ClassVar[str] = "calibrate"
    name: str
    method: str
    out: Path
    needs: Train

    def status(self) -> Status:
        if self.needs.status() != DONE or not self.out.exists():
            return TO_DO
        if job_of(self.out) is not None:
            ours, source = Checkpoint.load(self.out), Checkpoint.load(self.needs.out)
            method = ours.header.calibration and ours.header.calibration.method
            if (method, weights_digest(ours.weights)) == (self.method, weights_digest(source.weights)):
                return DONE
        return Status("conflict", "it has other weights or another calibration")

    def run(self, job: Job) -> None:
        with exclusive(self.out.with_name(f".{self.out.name}.lock"), self.out):
            if (status := self.status()).state == "conflict" and not job.overwrite:
                raise InputError(f"{self.out} exists, and {status.detail}. Pass --overwrite to replace it.")
            job = replace(job, plan=Plan(), split="val", limit=None, seed=0, ranks=ALONE)
            source, data = Checkpoint.load(self.needs.out), self.needs.training.data
            sweep = job.sweep(job.entrants([(self.name, source)], data), data)
            calibrate(source, sweep, self.method).save(self.out)


@dataclass(frozen=True)
class Evaluate:
    """All the methods of one seed in one sweep, so that they share the corrupted images and encoders."""

    kind: ClassVar[str] = "evaluate"
    name: ClassVar[str] = "all methods"
    needs: ClassVar[None] = None
    models: Sequence[tuple[Entry, Train | Calibrate]]
    data: Dataset
    job: Job
    out: Path

    def status(self) -> Status:
        sweep, run = self.job.sweep([], self.data), Run(self.out)
        total, done, stale = len(self.models) * len(sweep.conditions), 0, []
        if run.cell_paths():
            if changes := protocol_changes(run.manifest().protocol, sweep.protocol, strict=True):
                return Status("conflict", listing(changes))
            ready = [
                _record(e, Checkpoint.load(step.out)) for e, step in self.models if step.status() == DONE
            ]
            for slot, key in sweep.keys_of(ready).items():
                done += (stored := run.stored_key(slot)) == key
                stale += [slot] * (stored not in (None, key))
        if stale:
            return Status("conflict", f"it has other predictions for {listing(stale, 1)}")
        return Status("done" if done == total else "started" if done else "to do", f"{done} of {total} cells")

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
