"""The steps that give a study its models. Each tells from the files whether it is done."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from robustbench_med.compute.ranks import ALONE
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.console import quietly
from robustbench_med.core.errors import DamagedError, InputError
from robustbench_med.core.references import Reference
from robustbench_med.core.storage import exclusive_file
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.calibrate import calibrated_checkpoint, calibration_file
from robustbench_med.evaluation.loaded_model import Target, checkpoint_record
from robustbench_med.evaluation.model_sources import ModelSource, check_options_apply, files_of, read_model
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.prepare import prepare
from robustbench_med.formats.calibration_file import CalibrationFile
from robustbench_med.formats.header import Header
from robustbench_med.formats.run import ModelRecord
from robustbench_med.models.checkpoint import Checkpoint, header_of, weights_digest
from robustbench_med.studies.entries import Entry, GivenModels
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.state import State
from robustbench_med.training.trainer import Training


class Status(NamedTuple):
    state: Literal["done", "started", "to do", "conflict"]
    detail: str = ""


DONE, TO_DO = Status("done"), Status("to do")


@dataclass(frozen=True)
class Train:
    """Makes a checkpoint."""

    kind: ClassVar[str] = "train"
    name: str
    own: Training  # as if it trained its own encoder
    needs: "Train | None" = None  # its encoder's source

    @property
    def out(self) -> Path:
        return self.own.out

    def trained(self, header: Header) -> bool:
        """Whether that is this training, with or without an encoder's source, which may change."""
        return self.own.is_job(header, header.source_encoder_digest)

    def made(self, header: Header | None) -> bool:
        """Whether that is this step's checkpoint, and not a calibrated copy of it."""
        return bool(
            header and self.trained(header) and bool(header.calibration) == self.own.recipe.calibrates
        )

    def source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        """The step's model under an entry's name and settings, once the step is done."""
        return _checkpoint_source(entry, self.out, self.own.recipe)

    def gave(self, record: ModelRecord) -> bool:
        """Whether a run's record is of this step's model, as far as the record alone tells."""
        return self.made(record.header()) and not record.views

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        """That which the record of its model has; see `ModelRecord`."""
        return checkpoint_record(self.source(entry, options), Target.of(self.own.data)).fingerprint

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
    """Makes a calibrated copy of a checkpoint."""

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

    def source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        return _checkpoint_source(entry, self.out, self.needs.own.recipe)

    def gave(self, record: ModelRecord) -> bool:
        return self.made(record.header()) and not record.views

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        return checkpoint_record(self.source(entry, options), Target.of(self.needs.own.data)).fingerprint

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
            plain = Entry(self.name, self.needs.own.recipe, None, self.needs.own.recipe.inference_type())
            sweep = prepare([self.needs.source(plain, options)], self.needs.own.data, _on_validation(options))
            calibrated_checkpoint(sweep, self.method).save(self.out)


@dataclass(frozen=True)
class Load:
    """Stands for a model that the study is given. It only checks that the model can be evaluated."""

    kind: ClassVar[str] = "load"
    needs: ClassVar[None] = None
    name: str
    models: GivenModels
    seed: int
    data: Dataset
    _fingerprints: dict[str, str | None] = field(default_factory=dict)  # by entry; each takes a loading

    @property
    def out(self) -> Path:
        return Path(self.models.of(self.seed))

    def source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        model = read_model(self.models.of(self.seed), self.models.options, options.device)
        check_options_apply(self.models.options, [model])
        source = replace(
            ModelSource.of(entry.name, model, entry.inference),
            train_seed=self.seed,
            files=files_of(self.models.of(self.seed)),
        )
        if source.seed != self.seed:
            raise InputError(f"{self.out} was trained with the seed {source.seed}, not with {self.seed}.")
        return source

    def gave(self, record: ModelRecord) -> bool:
        return not record.views

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        if entry.name not in self._fingerprints:
            with quietly():  # the evaluation says it all
                (model,) = prepare([self.source(entry, options)], self.data, options).models
            self._fingerprints[entry.name] = model.record.fingerprint
        return self._fingerprints[entry.name]

    def status(self, needed: Status | None) -> Status:
        model = self.models.of(self.seed)
        file = reference.path if (reference := Reference.parse(model)) else self.out
        return (
            DONE if model.startswith("hf-hub:") or file.exists() else Status("to do", "its file is missing")
        )

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        raise InputError(f"{self.name} needs {self.out}, which is missing. Put it there, or choose --seeds.")


@dataclass(frozen=True)
class FitCalibration:
    """Makes a calibration's file, for a given model or for one that predicts with other settings."""

    kind: ClassVar[str] = "calibrate"
    entry: Entry
    out: Path
    needs: Train | Load
    data: Dataset
    options: EvaluationOptions

    @property
    def name(self) -> str:
        return self.entry.name

    def source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        return replace(
            self.needs.source(entry, options), calibrations={self.out: CalibrationFile.load(self.out)}
        )

    def gave(self, record: ModelRecord) -> bool:
        uncalibrated = record.model_copy(update={"views": ()})
        return record.views == (self.entry.calibrate,) and self.needs.gave(uncalibrated)

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        return self.needs.fingerprint(entry, options)

    def status(self, needed: Status | None) -> Status:
        if not self.out.exists():
            return TO_DO
        with suppress(DamagedError):
            file = CalibrationFile.load(self.out)
            images = CalibrationFile.encode(self.data.content[self.data.rows("val")])
            wanted = self.entry.calibrate, (CLEAN,), images, self.data.record.fit
            found = file.calibration.method, file.calibration.fitted_on, file.image_hashes, file.fit
            if (
                needed == DONE
                and found == wanted
                and file.fingerprint == self.fingerprint(self.entry, self.options)
            ):
                return DONE
        return Status("conflict", f"it is not this calibration of {self.needs.out.name}")

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        assert self.entry.calibrate is not None
        with exclusive_file(self.out):
            _check_replaceable(self, overwrite)
            sweep = prepare([self.needs.source(self.entry, options)], self.data, _on_validation(options))
            calibration_file(sweep, self.entry.calibrate).save(self.out)


Step = Train | Calibrate | Load | FitCalibration


def _checkpoint_source(entry: Entry, path: Path, recipe: Recipe) -> ModelSource:
    """A backbone of the user's own is built by the code that the study names, never by the checkpoint's."""
    checkpoint, code = Checkpoint.load(path), recipe.code.get("backbone")
    return ModelSource(
        entry.name,
        replace(checkpoint, code=code and code.as_recorded(checkpoint.header.code.get("backbone"))),
        entry.inference,
        files=(path,),
    )


def _on_validation(options: EvaluationOptions) -> EvaluationOptions:
    return replace(options, plan=Plan(), split="val", limit=None, seed=0, ranks=ALONE)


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
