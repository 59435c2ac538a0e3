"""The steps that give a study its models. Each tells from the files alone whether it is done.

A method's model comes from one step, which may need another first:

    Train ─► Calibrate         a checkpoint, and a calibrated copy of it
    Train ─► Train             a diffusion head, on the encoder of another training
    Train or Load ─► FitCalibration      a model, and a calibration that is kept in a file beside it
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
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
    """How far a step is. A `conflict` is other work in its place, which only --overwrite replaces."""

    state: Literal["done", "started", "to do", "conflict"]
    detail: str = ""


DONE, TO_DO = Status("done"), Status("to do")


class _ModelStep(ABC):
    """What every step can do. Each also has a `name`, its file `out`, and any step that it `needs`."""

    kind: ClassVar[str]  # as a dry run lists it

    @abstractmethod
    def status(self, needed: Status | None) -> Status:
        """How far the files say that the step is.

        Args:
            needed: the status of the step that it needs; None if it needs none.
        """

    @abstractmethod
    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        """Make the step's file. The step that it needs is done."""

    @abstractmethod
    def model_source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        """The finished step's model, under a method's name and inference settings."""

    @abstractmethod
    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        """The fingerprint that a run would record for that model, by which stale predictions show."""

    @abstractmethod
    def matches(self, record: ModelRecord) -> bool:
        """Whether a run's record is of this step's model, as far as that shows without the step's file."""


@dataclass(frozen=True)
class Train(_ModelStep):
    """Makes a checkpoint.

    Attributes:
        training: as if it trained its own encoder.
        needs: the step whose encoder it takes instead.
    """

    kind: ClassVar[str] = "train"
    name: str
    training: Training
    needs: "Train | None" = None

    @property
    def out(self) -> Path:
        return self.training.out

    def has_trained(self, header: Header) -> bool:
        """Whether a checkpoint's weights are of this training, wherever their encoder came from."""
        return self.training.is_job(header, header.source_encoder_digest)

    def has_made(self, header: Header | None) -> bool:
        """Whether a checkpoint is this step's own, and not a copy that was calibrated later."""
        if header is None or not self.has_trained(header):
            return False
        return bool(header.calibration) == self.training.recipe.calibrates

    def status(self, needed: Status | None) -> Status:
        header = header_of(self.out)
        if header and self.has_made(header):
            return self._status_of_encoder(header) if needed == DONE else DONE
        if self.out.exists():
            return Status("conflict", self.training.difference_from(header))
        return self._status_of_unfinished_training() if needed in (None, DONE) else TO_DO

    def _status_of_encoder(self, header: Header) -> Status:
        """A finished head is stale if the step that it takes its encoder from has been trained anew."""
        assert self.needs is not None
        source = header_of(self.needs.out)
        if source and header.initial_encoder_digest != source.initial_encoder_digest:
            return Status("conflict", f"it has another encoder than {self.needs.name}")
        return DONE

    def _status_of_unfinished_training(self) -> Status:
        try:
            state = State.resume(self.training.state_path, self._with_encoder().job)
        except DamagedError:
            return Status("conflict", f"{self.training.state_path.name} is damaged")
        except InputError:
            return Status("conflict", "another training of it is unfinished")
        return Status("started") if state.step else TO_DO

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        _check_replaceable(self, overwrite)
        self._with_encoder().run(options.device, options.precision, overwrite=overwrite)

    def _with_encoder(self) -> Training:
        """The training as it really runs: on the encoder of the step that it needs, if any."""
        if self.needs is None:
            return self.training
        return replace(self.training, recipe=self.training.recipe.with_encoder_source(str(self.needs.out)))

    def model_source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        return _checkpoint_source(entry, self.out, self.training.recipe)

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        return _checkpoint_fingerprint(self.model_source(entry, options), self.training.data)

    def matches(self, record: ModelRecord) -> bool:
        return self.has_made(record.header()) and not record.views


@dataclass(frozen=True)
class Calibrate(_ModelStep):
    """Makes a copy of a checkpoint that is calibrated on the clean validation images, by `method`."""

    kind: ClassVar[str] = "calibrate"
    name: str
    method: str
    out: Path
    needs: Train

    def has_made(self, header: Header | None) -> bool:
        """Whether a checkpoint is of the training that it needs, with this kind of calibration."""
        if header is None or header.calibration is None or not self.needs.has_trained(header):
            return False
        return header.calibration.method == self.method and header.calibration.fitted_on == (CLEAN,)

    def status(self, needed: Status | None) -> Status:
        if not self.out.exists():
            return TO_DO
        if needed == DONE and self.has_made(header_of(self.out)) and self._has_the_same_weights():
            return DONE
        return _other_calibration(self.needs)

    def _has_the_same_weights(self) -> bool:
        copy, original = Checkpoint.load(self.out), Checkpoint.load(self.needs.out)
        return weights_digest(copy.weights) == weights_digest(original.weights)

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        recipe, data = self.needs.training.recipe, self.needs.training.data
        with exclusive_file(self.out):
            _check_replaceable(self, overwrite)
            uncalibrated = Entry(self.name, recipe, calibrate=None, inference=recipe.inference_type())
            sweep = prepare([self.needs.model_source(uncalibrated, options)], data, _on_validation(options))
            calibrated_checkpoint(sweep, self.method).save(self.out)

    def model_source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        return _checkpoint_source(entry, self.out, self.needs.training.recipe)

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        return _checkpoint_fingerprint(self.model_source(entry, options), self.needs.training.data)

    def matches(self, record: ModelRecord) -> bool:
        return self.has_made(record.header()) and not record.views


@dataclass(frozen=True)
class Load(_ModelStep):
    """Stands for a model that the study is given. It makes nothing, and is done if the file exists."""

    kind: ClassVar[str] = "load"
    needs: ClassVar[None] = None
    name: str
    models: GivenModels
    seed: int
    data: Dataset
    _fingerprints: dict[str, str | None] = field(default_factory=dict)  # by method; each takes a loading

    @property
    def model(self) -> str:
        """The model of this seed and fold, as --model would name it."""
        return self.models.of(self.seed, self.data.record.spec.fold)

    @property
    def out(self) -> Path:
        return Path(self.model)

    def status(self, needed: Status | None) -> Status:
        reference = Reference.parse(self.model)
        is_at_hand = self.model.startswith("hf-hub:") or (reference.path if reference else self.out).exists()
        return DONE if is_at_hand else Status("to do", "its file is missing")

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        raise InputError(f"{self.name} needs {self.out}, which is missing. Put it there, or choose --seeds.")

    def model_source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        model = read_model(self.model, self.models.options, options.device)
        check_options_apply(self.models.options, [model])
        source = ModelSource.of(entry.name, model, entry.inference)
        source = replace(source, train_seed=self.seed, files=files_of(self.model))
        if source.seed != self.seed:
            raise InputError(f"{self.out} was trained with the seed {source.seed}, not with {self.seed}.")
        return source

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        if entry.name not in self._fingerprints:
            with quietly():  # the evaluation says it all
                (model,) = prepare([self.model_source(entry, options)], self.data, options).models
            self._fingerprints[entry.name] = model.record.fingerprint
        return self._fingerprints[entry.name]

    def matches(self, record: ModelRecord) -> bool:
        return not record.views


@dataclass(frozen=True)
class FitCalibration(_ModelStep):
    """Makes a calibration's file, where no copy of a checkpoint can hold the calibration.

    That is so for a model that the study is given, and for one that predicts with settings such as `tta`.
    """

    kind: ClassVar[str] = "calibrate"
    entry: Entry
    out: Path
    needs: Train | Load
    data: Dataset
    options: EvaluationOptions

    @property
    def name(self) -> str:
        return self.entry.name

    def status(self, needed: Status | None) -> Status:
        if not self.out.exists():
            return TO_DO
        return DONE if needed == DONE and self._is_up_to_date() else _other_calibration(self.needs)

    def _is_up_to_date(self) -> bool:
        """Whether the stored file is this kind of calibration, of this model, on these validation images."""
        try:
            file = CalibrationFile.load(self.out)
            return (
                file.calibration.method == self.entry.calibrate
                and file.calibration.fitted_on == (CLEAN,)
                and file.image_hashes == CalibrationFile.encode(self.data.content[self.data.rows("val")])
                and file.fit == self.data.record.fit
                and file.fingerprint == self.fingerprint(self.entry, self.options)
            )
        except DamagedError:
            return False

    def run(self, options: EvaluationOptions, overwrite: bool) -> None:
        assert self.entry.calibrate is not None
        with exclusive_file(self.out):
            _check_replaceable(self, overwrite)
            uncalibrated = self.needs.model_source(self.entry, options)
            sweep = prepare([uncalibrated], self.data, _on_validation(options))
            calibration_file(sweep, self.entry.calibrate).save(self.out)

    def model_source(self, entry: Entry, options: EvaluationOptions) -> ModelSource:
        calibrations = {self.out: CalibrationFile.load(self.out)}
        return replace(self.needs.model_source(entry, options), calibrations=calibrations)

    def fingerprint(self, entry: Entry, options: EvaluationOptions) -> str | None:
        return self.needs.fingerprint(entry, options)

    def matches(self, record: ModelRecord) -> bool:
        uncalibrated = record.model_copy(update={"views": ()})
        return record.views == (self.entry.calibrate,) and self.needs.matches(uncalibrated)


Step = Train | Calibrate | Load | FitCalibration


def statuses_of(steps: Iterable[Step]) -> dict[Path, Status]:
    """The status of these steps and of those that they need, by their files. Each is found once."""
    statuses: dict[Path, Status] = {}

    def status_of(step: Step) -> Status:
        if step.out not in statuses:
            statuses[step.out] = step.status(status_of(step.needs) if step.needs else None)
        return statuses[step.out]

    for step in steps:
        status_of(step)
    return statuses


def _check_replaceable(step: Step, overwrite: bool) -> None:
    """Look again just before writing, since another process may have written in the meantime."""
    if overwrite:
        return
    status = statuses_of([step])[step.out]
    if status.state == "conflict":
        raise InputError(f"{step.out}: {status.detail}. Pass --overwrite to replace it.")


def _other_calibration(model: Train | Load) -> Status:
    return Status("conflict", f"it is not this calibration of {model.out.name}")


def _checkpoint_source(entry: Entry, path: Path, recipe: Recipe) -> ModelSource:
    """A backbone of the user's own is built by the code that the study names, never by the checkpoint's."""
    checkpoint, code = Checkpoint.load(path), recipe.code.get("backbone")
    return ModelSource(
        entry.name,
        replace(checkpoint, code=code and code.as_recorded(checkpoint.header.code.get("backbone"))),
        entry.inference,
        files=(path,),
    )


def _checkpoint_fingerprint(source: ModelSource, data: Dataset) -> str | None:
    return checkpoint_record(source, Target.of(data)).fingerprint


def _on_validation(options: EvaluationOptions) -> EvaluationOptions:
    """The options for a calibration: all the clean validation images, on this rank alone."""
    return replace(options, plan=Plan(), split="val", limit=None, seed=0, ranks=ALONE)
