"""One training from data to checkpoint: what is checked first, what resumes, and what is saved."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import check_precision, device_name, full_float32
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.core.code_digests import IN_MEMORY, is_checkable
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.storage import digest, exclusive_file
from robustbench_med.core.version import versions
from robustbench_med.corruptions.corruptor import check_size
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import DataSpec, data_options
from robustbench_med.data.splits import check_validation_size
from robustbench_med.evaluation.calibrate import calibrated_checkpoint
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.prepare import prepare
from robustbench_med.formats.header import Header
from robustbench_med.models.checkpoint import Checkpoint, header_of
from robustbench_med.training.batch_loader import BatchLoader
from robustbench_med.training.loop import Loop
from robustbench_med.training.methods.registry import METHODS
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.state import State
from robustbench_med.views.calibration_fit import check_fittable


def train_command(
    recipe: Recipe, location: str, out: Path, keywords: Mapping[str, Any], ranks: Ranks = ALONE
) -> None:
    """Train what a command or an API call asks for. `keywords` are its options by their flags' names."""
    rest = dict(keywords)
    seed, precision, overwrite = rest.pop("seed"), rest.pop("precision"), rest.pop("overwrite")
    if out.is_dir():
        raise InputError(f"{out} is a folder. A checkpoint is one file: try --out {out / 'model'}.")
    if not (isinstance(seed, int) and 0 <= seed < 2**32):
        raise InputError(f"The seed must be an integer from 0 to 2³² − 1, not {seed!r}.")
    check_precision(precision, device := ranks.device(str(rest.pop("device"))))
    data = open_dataset(DataSpec(location=location, **data_options(rest)))
    Training(recipe, data, seed, out).run(device, precision, overwrite=overwrite, ranks=ranks)


@dataclass(frozen=True)
class Training:
    """One recipe on one dataset with one seed, and the checkpoint that it makes."""

    recipe: Recipe
    data: Dataset
    seed: int
    out: Path

    def __post_init__(self) -> None:
        self.recipe.check_task(self.data.task)

    @property
    def job(self) -> str:
        """A digest of the recipe, seed and data."""
        keys, sources = self.recipe.identity()
        return self._job_of(keys, [*sources, *self.recipe.code_digests()])

    def is_job(self, header: Header, encoder: str | None = None) -> bool:
        """Whether a checkpoint is of this training, or of this one with that encoder for its source."""
        if IN_MEMORY in self.recipe.code_digests():  # no digest would show an edit of that corruption
            return False
        job, (keys, sources) = header.job, self.recipe.identity(header.code)
        sources, code = [*sources, *filter(None, [encoder])], self.recipe.code_digests()
        if job == self._job_of(keys, [*sources, *code]):
            if unchecked := [key for key, own in header.code.items() if not is_checkable(own.digest)]:
                warn(
                    f"The code of {self.out}'s {' and '.join(unchecked)} cannot be checked, so no edit shows."
                )
            return True
        # Release 0.1.0 left the user's code out, and some of its jobs hold the path of their --encoder.
        released = job in (self._job_of(keys, sources), self._job_of(self.recipe.record(), sources))
        if released and code:
            warn(f"{self.out} has no record of the code of its corruptions, so no edit shows.")
        if not released and (earlier := self.recipe.as_released()):
            recipe, setting = earlier
            if released := replace(self, recipe=recipe).is_job(header, encoder):
                warn(
                    f"{self.out} was trained with {setting}, the default of release 0.1.0, and is kept. "
                    "Set that for new trainings to match it, or remove it to train with today's default."
                )
        return released

    def _job_of(self, keys: Mapping[str, Any], sources: Sequence[str]) -> str:
        data = self.data
        return digest(
            keys,
            sources,
            self.seed,
            data.record.identity(),
            data.classes,
            data.ordinal,
            *self.recipe.check_data(data),
        )

    @property
    def state_path(self) -> Path:
        return self.out.with_name(f"{self.out.name}.resume")

    def run(self, device: torch.device, precision: str, *, overwrite: bool, ranks: Ranks = ALONE) -> None:
        """Train, or finish training, the checkpoint `out`. If it is already this training's, do nothing."""
        self._check(ranks)
        ranks.agree(self.job, "another recipe, seed or dataset")
        out = self.out
        with exclusive_file(out) if ranks.leads else nullcontext():
            state: State | None = ranks.broadcast(self._starting_state(overwrite) if ranks.leads else None)
            if state is None:
                note(f"{out} is already trained with this recipe, seed and data.")
                return
            self._train(state, BatchLoader(self.data, self.recipe, self.seed, device, precision), ranks)
        ranks.wait()
        note(f"Saved {out}.")

    def _check(self, ranks: Ranks) -> None:
        data, recipe, rows = self.data, self.recipe, self.data.rows("train")
        data.check_square("Training")
        present = np.flatnonzero(data.task.classes_in(data.labels[rows], data.classes).any(axis=0))
        if len(present) < 2 and data.task.exclusive:
            only = data.classes[present[0]]
            raise InputError(
                f"Every training image of {data.record.name} is '{only}'. Training needs two classes."
            )
        if absent := [name for index, name in enumerate(data.classes) if index not in present]:
            warn(f"No training image has the class {listing(absent)}, so the model cannot learn it.")
        if (batch := min(recipe.batch_size, len(rows))) < 2 * ranks.size:
            raise InputError(
                f"{ranks.size} ranks cannot share a batch of {batch} images: each needs two. "
                "Raise batch_size, or start fewer ranks."
            )
        check_validation_size(len(data.rows("val")))
        check_size(recipe.corruptors(), data.size)
        if recipe.calibrates:
            check_fittable(recipe.robust_calibration, data.task, data.classes, data.labels[data.rows("val")])

    def _starting_state(self, overwrite: bool) -> State | None:
        """The state to start from; None if it is done. Even with `overwrite`, its own state is resumed."""
        if self.out.exists() and not overwrite:
            if (header := header_of(self.out)) is None or not self.is_job(header):
                raise InputError(
                    f"{self.out} exists and is not this training's checkpoint. "
                    "Choose another --out, or pass --overwrite."
                )
            Checkpoint.load(self.out)  # refuses one that is damaged
            return None
        try:
            return State.resume(self.state_path, self.job)
        except InputError:
            if not overwrite:
                raise
            return State(self.job)

    @freed_memory_kept()
    @full_float32()
    def _train(self, state: State, loader: BatchLoader, ranks: Ranks) -> None:
        recipe, data = self.recipe, self.data
        torch.manual_seed(self.seed)
        method = METHODS[recipe.method](recipe, data)
        architecture = method.architecture
        pieces = [
            f"{key}={value}" for key, value in recipe.record().items() if key in recipe.unrecorded_defaults
        ]
        facts = [architecture.backbone, f"{architecture.input_size} px", *pieces]
        note(
            f"Training {recipe.method} ({listing(facts)}) on "
            f"{data.record.name}: {len(data.rows('train')):,} training and {len(data.rows('val')):,} "
            f"validation images, {len(data.classes)} classes, "
            f"on {ranks.describe(device_name(loader.device))}."
        )
        for index in range(state.stage, len(method.stages)):
            if index > state.stage:
                state.stage, state.step = index, 0
            Loop(method.classifier.network, method.stages[index], loader, ranks).run(state, self.state_path)
        if not ranks.leads:
            return
        header = Header(
            task=data.task.name,
            method=recipe.method,
            recipe=recipe.record(),
            job=state.job,
            seed=self.seed,
            architecture=architecture,
            preprocessing=method.classifier.preprocessing,
            classes=data.classes,
            ordinal=data.ordinal,
            data=data.record,
            epoch=state.best_epoch,
            history=state.history,
            augmented_with=tuple(recipe.robust),
            code=recipe.code,
            versions=versions("torch", "timm"),
        )
        trained_on = data.content[data.rows("train")]
        checkpoint = method.finish(
            Checkpoint(header, state.best_weights, trained_on, recipe.code.get("backbone")), loader
        )
        try:
            checkpoint = _calibrated(checkpoint, loader) if recipe.calibrates else checkpoint
        except InputError as error:
            checkpoint.save(kept := self.out.with_name(f"{self.out.name}.uncalibrated"))
            raise InputError(f"{error} The trained model is kept as {kept}.") from error
        checkpoint.save(self.out)
        self.state_path.unlink(missing_ok=True)


def _calibrated(checkpoint: Checkpoint, loader: BatchLoader) -> Checkpoint:
    """Calibrate on the validation images, clean and under each condition that it was trained with."""
    recipe = loader.recipe
    options = EvaluationOptions(
        loader.device,
        Plan(recipe.robust, recipe.robust_severities),
        split="val",
        batch_size=recipe.batch_size,
        precision=loader.precision,
    )
    sweep = prepare([ModelSource.of(recipe.method, checkpoint, {})], loader.data, options)
    return calibrated_checkpoint(sweep, recipe.robust_calibration)
