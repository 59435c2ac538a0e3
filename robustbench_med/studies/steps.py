"""The steps that make a study's checkpoints. Each tells from the files whether it is done."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from robustbench_med.corruptions.suites import Plan
from robustbench_med.errors import InputError
from robustbench_med.evaluation.calibrate import calibrate
from robustbench_med.evaluation.job import Job
from robustbench_med.models.checkpoint import Checkpoint, Header, header_of, weights_digest
from robustbench_med.ranks import ALONE
from robustbench_med.storage import exclusive_file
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
    own: Training  # as if it took no encoder
    needs: "Train | None" = None  # whose encoder it takes

    @property
    def out(self) -> Path:
        return self.own.out

    def trained(self, header: Header) -> bool:
        """Whether that is this training, on its own encoder or a taken one: the study's order may change."""
        keys, sources = self.own.recipe.identity()
        taken = [header.encoder.taken_digest] if header.encoder and header.encoder.taken_digest else []
        return header.job == self.own.job_of(keys, sources + taken)

    def made(self, header: Header | None) -> bool:
        """A calibrated copy keeps its source's job, and is not what this step makes."""
        return bool(
            header and self.trained(header) and bool(header.calibration) == self.own.recipe.calibrates
        )

    def status(self) -> Status:
        lender = self.needs and self.needs.status()
        if (header := header_of(self.out)) and self.made(header):
            if (
                self.needs
                and lender == DONE
                and _first_encoder(header) != _first_encoder(header_of(self.needs.out))
            ):
                return Status("conflict", f"it has another encoder than {self.needs.name}")
            return DONE
        if self.out.exists():
            return Status("conflict", "it has another recipe, seed or dataset")
        if lender not in (None, DONE):
            return TO_DO
        try:
            return (
                Status("started") if State.resume(self.own.state_path, self._training().job).step else TO_DO
            )
        except InputError:
            return Status("conflict", "another training of it is unfinished")

    def run(self, job: Job) -> None:
        _check_replaceable(self, job)
        self._training().run(job.device, job.precision, overwrite=job.overwrite)

    def _training(self) -> Training:
        taken = {"encoder": str(self.needs.out)} if self.needs else {}
        return replace(self.own, recipe=self.own.recipe.model_copy(update=taken))


def _first_encoder(header: Header | None) -> str | None:
    """Before any fine-tuning."""
    return (header.encoder.taken_digest or header.encoder.digest) if header and header.encoder else None


@dataclass(frozen=True)
class Calibrate:
    kind: ClassVar[str] = "calibrate"
    name: str
    method: str
    out: Path
    needs: Train

    def made(self, header: Header | None) -> bool:
        if header is None or header.calibration is None:
            return False
        fitted = header.calibration.method, header.calibration.fitted_on
        return self.needs.trained(header) and fitted == (self.method, ("clean 0",))

    def status(self) -> Status:
        if not self.out.exists():
            return TO_DO
        if self.needs.status() == DONE and self.made(header_of(self.out)):
            ours, source = (
                weights_digest(Checkpoint.load(path).weights) for path in (self.out, self.needs.out)
            )
            if ours == source:
                return DONE
        return Status("conflict", f"it is not this calibration of {self.needs.out.name}")

    def run(self, job: Job) -> None:
        with exclusive_file(self.out):
            _check_replaceable(self, job)
            job = replace(job, plan=Plan(), split="val", limit=None, seed=0, ranks=ALONE)
            source, data = Checkpoint.load(self.needs.out), self.needs.own.data
            sweep = job.sweep(job.entrants([(self.name, source)], data), data)
            calibrate(source, sweep, self.method).save(self.out)


def _check_replaceable(step: Train | Calibrate, job: Job) -> None:
    if not job.overwrite and (status := step.status()).state == "conflict":
        raise InputError(f"{step.out}: {status.detail}. Pass --overwrite to replace it.")
