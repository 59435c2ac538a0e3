"""`robustbench_med.evaluate`."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.devices import pick_device
from robustbench_med.errors import InputError, warn
from robustbench_med.evaluation.job import Job
from robustbench_med.evaluation.pairing import dataset_for, load_checkpoints
from robustbench_med.evaluation.sweep import Entrant
from robustbench_med.metrics import METRICS
from robustbench_med.models.diffusion_classifier import Sampling
from robustbench_med.models.diffusion_head import DEFAULT_DRAWS
from robustbench_med.models.foreign import ModuleClassifier, borrowed, preprocessing_for
from robustbench_med.runs.schema import ModelRecord
from robustbench_med.stats.results import Row
from robustbench_med.storage import validated

PathLike = str | os.PathLike[str]


def evaluate(
    model: PathLike | Sequence[PathLike] | nn.Module,
    data: PathLike | None = None,
    *,
    corruption: str | Iterable[str] = (),
    severity: int | Iterable[int] | None = None,
    sigma: float | Iterable[float] = (),
    suite: PathLike | Iterable[PathLike] = (),
    backend: str = "torch",
    split: str = "test",
    seed: int = 0,
    limit: int | None = None,
    size: int | None = None,
    ordinal: bool = False,
    readout: str = "mean",
    sampler: str = "ddim",
    draws: int = DEFAULT_DRAWS,
    steps: int | None = None,
    batch_size: int = 64,
    device: str = "auto",
    precision: str = "fp32",
    out: PathLike | None = None,
    overwrite: bool = False,
    name: str | None = None,
    classes: Sequence[str] | None = None,
    input_size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> pd.DataFrame:
    """Evaluate on clean and corrupted images: a row per model and condition, NaN for an undefined metric.

    The keywords up to `overwrite` are the options of `robustmed evaluate`, but nothing is kept on disk
    without `out`. The others describe a module.

    Args:
        model: a checkpoint, several, or a module that maps normalised float N×C×H×W images to N×classes
            logits or probabilities. A module is left on its device and in its mode.
        data: a folder, label table, .npz file or dataset name. A checkpoint's own data by default.
        name: the module's name in the results; that of its class by default.
        classes: the names of its outputs, in order; the data's classes by default.
        input_size: the side of its input; the protocol size by default.
        mean: a value per input channel, on the 0–1 scale; timm's or ImageNet's by default.
        std: likewise.
    """
    location = None if data is None else os.fspath(data)
    options = {key: value for key, value in {"size": size, "ordinal": ordinal or None}.items() if value}
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(
            plan=Plan(
                corruptions=_many(corruption),
                severities=None if severity is None else _many(severity),
                sigmas=_many(sigma),
                suites=[os.fspath(each) for each in _many(suite)],
                backend=backend,
            ),
            device=pick_device(str(device)),
            sampling=validated(
                Sampling, {"readout": readout, "sampler": sampler, "draws": draws, "steps": steps}, "sampling"
            ),
            split=split,
            seed=int(seed),
            limit=limit,
            batch_size=batch_size,
            precision=precision,
            out=Path(scratch if out is None else out),
            overwrite=overwrite,
        )
        if isinstance(model, nn.Module):
            if location is None:
                raise InputError("A module does not know its data. Pass data=...")
            names = None if classes is None else tuple(map(str, classes))
            spec = DataSpec(location=location, size=size, ordinal=ordinal, classes=names)
            rows = _run_module(job, model, name or type(model).__name__, spec, input_size, mean, std)
        else:
            if any(value is not None for value in (name, classes, input_size, mean, std)):
                raise InputError("name, classes, input_size, mean and std are for modules, not checkpoints.")
            paths = _many(model)
            if not (paths and all(isinstance(path, str | os.PathLike) for path in paths)):
                raise InputError("model must be a checkpoint's path, a list of them, or an nn.Module.")
            checkpoints = load_checkpoints([Path(path) for path in paths])
            dataset = dataset_for(checkpoints, location, options)
            rows, _ = job.run(job.entrants(checkpoints, dataset), dataset)
    table = pd.DataFrame(rows)
    return table.astype({key: float for key in table.columns if key.startswith((*METRICS, "recall_"))})


def _many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _run_module(
    job: Job,
    module: nn.Module,
    name: str,
    spec: DataSpec,
    input_size: int | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> list[Row]:
    data = open_dataset(spec)
    preprocessing = preprocessing_for(module, data.size, input_size, mean, std)
    if not data.own_split and job.split != "all":
        warn(
            f"robustmed made this {job.split} split, so {name} may have been trained on some of it. "
            "Give the data its own split, or pass held-out images with split='all'."
        )
    with borrowed(module, job.device):
        classifier = ModuleClassifier(module, preprocessing, spec.classes or data.classes, job.device)
        details = {"preprocessing": preprocessing.model_dump(mode="json"), "classes": classifier.classes}
        record = ModelRecord(name=name, weights=classifier.identity(), details=details)
        return job.run([Entrant(record, classifier)], data)[0]
