"""One training from data to checkpoint: what is checked first, what resumes, and what is saved."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustbench_med.console import note, progress
from robustbench_med.corruptions.conditions import CLEAN, check_size
from robustbench_med.data.dataset import Dataset
from robustbench_med.devices import device_name, inference
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.models.calibration_fit import calibrated, check_fittable
from robustbench_med.models.checkpoint import Checkpoint, Header, header_of
from robustbench_med.ranks import ALONE, Ranks
from robustbench_med.runs.schema import condition_key
from robustbench_med.storage import digest, exclusive_file
from robustbench_med.training.feed import Feed
from robustbench_med.training.loop import Loop
from robustbench_med.training.methods import METHODS
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.state import State
from robustbench_med.version import versions


@dataclass(frozen=True)
class Training:
    recipe: Recipe
    data: Dataset
    seed: int
    out: Path

    @property
    def job(self) -> str:
        """A digest of the recipe, seed and data."""
        return self.job_of(*self.recipe.identity())

    def job_of(self, keys: Mapping[str, Any], sources: Sequence[str]) -> str:
        data = self.data
        return digest(keys, sources, self.seed, data.record.identity(), data.classes, data.ordinal)

    @property
    def state_path(self) -> Path:
        return self.out.with_name(f"{self.out.name}.resume")

    def run(self, device: torch.device, precision: str, *, overwrite: bool, ranks: Ranks = ALONE) -> None:
        """Train, or finish training, the checkpoint `out`. If it is already this training's, do nothing."""
        self._check(ranks)
        ranks.agree(self.job, "another recipe, seed or dataset")
        out = self.out
        with exclusive_file(out) if ranks.leads else nullcontext():
            state: State | None = ranks.leaders(self._starting_state(overwrite) if ranks.leads else None)
            if state is None:
                note(f"{out} is already trained with this recipe, seed and data.")
                return
            self._train(state, Feed(self.data, self.recipe, self.seed, device, precision), ranks)
        ranks.wait()
        note(f"Saved {out}.")

    def _check(self, ranks: Ranks) -> None:
        data, recipe, rows = self.data, self.recipe, self.data.rows("train")
        present = np.unique(data.labels[rows])
        if len(present) < 2:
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
        check_size(recipe.conditions(), data.size)
        if recipe.calibrates:
            check_fittable(recipe.robust_calibration, data)

    def _starting_state(self, overwrite: bool) -> State | None:
        """None if it is done. This job's state is used even with `overwrite`, so that a command resumes."""
        if self.out.exists() and not overwrite:
            # Some stored jobs hold the path of their --encoder beside its digest.
            jobs = self.job, self.job_of(self.recipe.record(), self.recipe.identity()[1])
            if (header := header_of(self.out)) is None or header.job not in jobs:
                raise InputError(
                    f"{self.out} exists and is not this training's checkpoint. "
                    "Choose another --out, or pass --overwrite."
                )
            return None
        try:
            return State.resume(self.state_path, self.job)
        except InputError:
            if not overwrite:
                raise
            return State(self.job)

    def _train(self, state: State, feed: Feed, ranks: Ranks) -> None:
        recipe, data = self.recipe, self.data
        torch.manual_seed(self.seed)
        method = METHODS[recipe.method](recipe, data)
        architecture = method.architecture
        note(
            f"Training {recipe.method} ({architecture.backbone}, {architecture.input_size} px) on "
            f"{data.record.name}: {len(data.rows('train')):,} training and {len(data.rows('val')):,} "
            f"validation images, {len(data.classes)} classes, on {ranks.describe(device_name(feed.device))}."
        )
        for index in range(state.stage, len(method.stages)):
            if index > state.stage:
                state.stage, state.step = index, 0
            Loop(method.network, method.stages[index], feed, ranks).run(state, self.state_path)
        if not ranks.leads:
            return
        header = Header(
            method=recipe.method,
            recipe=recipe.record(),
            job=state.job,
            seed=self.seed,
            architecture=architecture,
            preprocessing=architecture.preprocessing(),
            classes=data.classes,
            ordinal=data.ordinal,
            data=data.record,
            epoch=state.best_epoch,
            history=state.history,
            augmented_with=tuple(recipe.robust),
            versions=versions("torch", "timm"),
        )
        trained_on = data.content[data.rows("train")]
        checkpoint = method.finish(Checkpoint(header, state.best_weights, trained_on), feed)
        (_calibrated(checkpoint, feed) if recipe.calibrates else checkpoint).save(self.out)
        self.state_path.unlink()


def _calibrated(checkpoint: Checkpoint, feed: Feed) -> Checkpoint:
    """On the validation images, clean and under each condition that it was trained with."""
    classifier, conditions = checkpoint.classifier().to(feed.device), [CLEAN, *feed.conditions]
    predictions = {}
    with progress("Calibrating", len(conditions)) as advance:
        for each in conditions:
            parts = []
            for batch in feed.validation(each):
                with inference(feed.device, feed.precision):
                    parts.append(classifier.infer(batch).probabilities)
            predictions[condition_key(each.corruption, each.severity)] = (
                torch.cat(parts).cpu().double().numpy()
            )
            advance(1)
    return calibrated(checkpoint, feed.recipe.robust_calibration, feed.data, predictions)
