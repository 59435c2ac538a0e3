"""One training from data to checkpoint: what is checked first, what resumes, and what is saved."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustbench_med.console import note
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import DataRecord, DataSpec
from robustbench_med.devices import check_precision, device_name, pick_device
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.models.checkpoint import Checkpoint, Header
from robustbench_med.storage import digest, exclusive
from robustbench_med.training.loop import Loop
from robustbench_med.training.methods import METHODS
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.state import State
from robustbench_med.version import versions


def train(
    recipe: Recipe,
    spec: DataSpec,
    out: Path,
    *,
    seed: int = 42,
    device: str = "auto",
    precision: str = "fp32",
    overwrite: bool = False,
) -> Header:
    """Train, or finish training, the checkpoint `out`. If it is already this training's, do nothing."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("Training runs in one process. Start it without torchrun or accelerate launch.")
    if out.is_dir():
        raise InputError(f"{out} is a folder. A checkpoint is one file: try --out {out / 'model'}.")
    target = pick_device(device)
    check_precision(precision, target)
    data = open_dataset(spec)
    _check_trainable(data)
    job = _job(recipe.model_dump(mode="json"), seed, data.record, data.classes, data.ordinal)
    state_path = out.with_name(f"{out.name}.resume")

    with exclusive(out.with_name(f".{out.name}.lock"), out):
        if out.exists() and not overwrite:
            return _finished(out, job)
        state = _starting_state(state_path, job, overwrite)
        torch.manual_seed(seed)
        method = METHODS[recipe.method](recipe, recipe.input_size or data.size, len(data.classes))
        loop = Loop(method, recipe, data, seed, target, precision)
        note(
            f"Training {recipe.method} ({recipe.backbone}, {method.architecture.input_size} px) on "
            f"{data.record.name}: {len(loop.train_rows):,} training and {len(loop.val_rows):,} validation "
            f"images, {len(data.classes)} classes, on {device_name(target)}."
        )
        loop.run(state, state_path)
        header = Header(
            method=recipe.method,
            recipe=recipe.model_dump(mode="json"),
            seed=seed,
            architecture=method.architecture,
            preprocessing=loop.classifier.preprocessing,
            classes=data.classes,
            ordinal=data.ordinal,
            data=data.record,
            epoch=state.best_epoch,
            history=state.history,
            versions=versions("torch", "timm"),
        )
        Checkpoint(header, state.best_weights, data.content[loop.train_rows]).save(out)
        state_path.unlink()
    note(f"Saved epoch {header.epoch}, the best by validation {loop.select}, as {out}.")
    return header


def _job(recipe: dict[str, Any], seed: int, data: DataRecord, classes: tuple[str, ...], ordinal: bool) -> str:
    return digest(recipe, seed, data.fingerprint, data.split_digest, data.spec.size, classes, ordinal)


def _finished(out: Path, job: str) -> Header:
    refusal = InputError(
        f"{out} exists and is not this training's checkpoint. Choose another --out, or pass --overwrite."
    )
    try:
        header = Checkpoint.load(out).header
    except InputError:
        raise refusal from None
    if _job(header.recipe, header.seed, header.data, header.classes, header.ordinal) != job:
        raise refusal
    note(f"{out} is already trained with this recipe, seed and data.")
    return header


def _starting_state(path: Path, job: str, overwrite: bool) -> State:
    """This job's saved state is used even with `overwrite`, so that the same command always resumes."""
    try:
        return State.resume(path, job)
    except InputError:
        if not overwrite:
            raise
        return State(job)


def _check_trainable(data: Dataset) -> None:
    present = np.unique(data.labels[data.rows("train")])
    if len(present) < 2:
        only = data.classes[present[0]]
        raise InputError(
            f"Every training image of {data.record.name} is '{only}'. Training needs two classes."
        )
    if absent := [name for index, name in enumerate(data.classes) if index not in present]:
        warn(f"No training image has the class {listing(absent)}, so the model cannot learn it.")
