"""The steps that make a study's checkpoints. Each tells from the files whether it is done."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from robustbench_med.compute.ranks import ALONE
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.errors import DamagedError, InputError
from robustbench_med.core.storage import exclusive_file
from robustbench_med.corruptions.suites import Plan
from robustbench_med.evaluation.calibrate import calibrated_checkpoint
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.prepare import prepare
from robustbench_med.models.checkpoint import Checkpoint, header_of, weights_digest
from robustbench_med.records.header import Header
from robustbench_med.training.state import State
from robustbench_med.training.trainer import Training


class Status(NamedTuple):
    state: Literal["done", "started", "to do", "conflict"]
    detail: str = ""


DONE, TO_DO = Status("done"), Status("to do")


@dataclass(frozen=True)
class Train:
    kind: ClassVar[str] = "train"
    name: str
    own: Training  # as if it trained its own encoder
    needs: "Train | None" = None  # its encoder's source

    @property
    def out(self) -> Path:
        return self.own.out

    def trained(self, header: Header) -> bool:
        """Whether that is this training, with or without an encoder's source, which may change."""
        return self.own.is_job(header.job, header.source_encoder_digest)

    def made(self, header: Header | None) -> bool:
        """Whether that is this step's checkpoint, and not a calibrated copy of it."""
        return bool(
            header and self.trained(header) and bool(header.calibration) == self.own.recipe.calibrates
        )

    def status(self, needed: Status | None) -> Status:
        """How far the files say it is. `needed` is the status of the step that it needs, if any."""
        if (header := header_of(self.out)) and self.made(header):
            source = header_of(self.needs.out) if self.needs and needed == DONE else None
            if self.needs and source and header.initial_encoder_digest != source.initial_encoder_digest:
                return Status("conflict", f"it has another encoder than {self.needs.name}")
            return DONE
        if self.out.exists():
            return Status("conflict", "it has another recipe, seed or dataset")
        if needed not in (None, DONE):
            return TO_DO
        try:
            return (
                Status("started") if State.resume(self.own.state_path, self._training().job).step else TO_DO
            )
        except DamagedError:
            return Status("conflict", f"{self.own.state_path.name} is damaged")
        except InputError:
            return Status("conflict", "another training of it is unfinished")

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        _check_replaceable(self, overwrite)
        self._training().run(options.device, options.precision, overwrite=overwrite)

    def _training(self) -> Training:
        if self.needs is None:
            return self.own
        return replace(self.own, recipe=self.own.recipe.with_encoder_source(str(self.needs.out)))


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
        return self.needs.trained(header) and fitted == (self.method, (CLEAN,))

    def status(self, needed: Status | None) -> Status:
        if not self.out.exists():
            return TO_DO
        if needed == DONE and self.made(header_of(self.out)):
            ours, source = (
                weights_digest(Checkpoint.load(path).weights) for path in (self.out, self.needs.out)
            )
            if ours == source:
                return DONE
        return Status("conflict", f"it is not this calibration of {self.needs.out.name}")

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        with exclusive_file(self.out):
            _check_replaceable(self, overwrite)
            options = replace(options, plan=Plan(), split="val", limit=None, seed=0, ranks=ALONE)
            source = ModelSource.of_checkpoint(self.name, Checkpoint.load(self.needs.out), {})
            calibrated_checkpoint(prepare([source], self.needs.own.data, options), self.method).save(self.out)


Step = Train | Calibrate


def statuses_of(steps: Iterable[Step]) -> dict[Path, Status]:
    """The status of these steps and of those that they need, by checkpoint. Each is found once."""
    found: dict[Path, Status] = {}

    def status(step: Step) -> Status:
        if step.out not in found:
            found[step.out] = step.status(status(step.needs) if step.needs else None)
        return found[step.out]

    for step in steps:
        status(step)
    return found


def _check_replaceable(step: Step, overwrite: bool) -> None:
    """Look again just before writing, since another process may have written in the meantime."""
    if not overwrite and (status := statuses_of([step])[step.out]).state == "conflict":
        raise InputError(f"{step.out}: {status.detail}. Pass --overwrite to replace it.")
