"""One training from data to checkpoint: what is checked first, what resumes, and what is saved."""

import os
from pathlib import Path

import numpy as np
import torch

from robustbench_med.console import note
from robustbench_med.data.dataset import Dataset, open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.devices import check_precision, device_name, pick_device
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.models.checkpoint import Checkpoint, Header
from robustbench_med.storage import digest, exclusive
from robustbench_med.training.feed import Feed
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
    job = digest(
        recipe.model_dump(mode="json"),
        recipe.sources(),
        seed,
        data.record.identity(),
        data.classes,
        data.ordinal,
    )
    state_path = out.with_name(f"{out.name}.resume")

    with exclusive(out.with_name(f".{out.name}.lock"), out):
        if out.exists() and not overwrite:
            return _finished(out, job)
        state = _starting_state(state_path, job, overwrite)
        torch.manual_seed(seed)
        method = METHODS[recipe.method](recipe, data)
        architecture, feed = method.architecture, Feed(data, recipe, seed, target, precision)
        note(
            f"Training {recipe.method} ({architecture.backbone}, {architecture.input_size} px) on "
            f"{data.record.name}: {len(data.rows('train')):,} training and {len(data.rows('val')):,} "
            f"validation images, {len(data.classes)} classes, on {device_name(target)}."
        )
        for index in range(state.stage, len(method.stages)):
            if index > state.stage:
                state.stage, state.step = index, 0
            Loop(method.network, method.stages[index], feed).run(state, state_path)
        header = Header(
            method=recipe.method,
            recipe=recipe.model_dump(mode="json"),
            job=job,
            seed=seed,
            architecture=architecture,
            preprocessing=architecture.preprocessing(),
            classes=data.classes,
            ordinal=data.ordinal,
            data=data.record,
            epoch=state.best_epoch,
            history=state.history,
            versions=versions("torch", "timm"),
        )
        checkpoint = method.finish(
            Checkpoint(header, state.best_weights, data.content[data.rows("train")]), feed
        )
        checkpoint.save(out)
        state_path.unlink()
    note(f"Saved {out}.")
    return checkpoint.header


def _finished(out: Path, job: str) -> Header:
    refusal = InputError(
        f"{out} exists and is not this training's checkpoint. Choose another --out, or pass --overwrite."
    )
    try:
        header = Checkpoint.load(out).header
    except InputError:
        raise refusal from None
    if header.job != job:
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
