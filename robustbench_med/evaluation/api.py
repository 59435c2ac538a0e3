"""`robustbench_med.evaluate`."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from robustbench_med.corruptions.suites import Plan
from robustbench_med.devices import pick_device
from robustbench_med.errors import InputError
from robustbench_med.evaluation.job import Job
from robustbench_med.evaluation.pairing import dataset_for
from robustbench_med.evaluation.roster import Roster, load_roster
from robustbench_med.metrics import METRICS
from robustbench_med.models.diffusion_classifier import Sampling
from robustbench_med.models.diffusion_head import DEFAULT_DRAWS
from robustbench_med.models.foreign.classifier import borrowed
from robustbench_med.models.foreign.spec import Foreign, ForeignOptions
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
    grades: Sequence[str] | None = None,
    images: PathLike | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    skip_unreadable: bool = False,
    readout: str = "mean",
    sampler: str = "ddim",
    draws: int = DEFAULT_DRAWS,
    steps: int | None = None,
    batch_size: int = 64,
    device: str = "auto",
    precision: str = "fp32",
    out: PathLike | None = None,
    overwrite: bool = False,
    arch: str | None = None,
    classes: Sequence[str] | None = None,
    input_size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    outputs: str | None = None,
    trust: bool = False,
    name: str | None = None,
) -> pd.DataFrame:
    """Evaluate on clean and corrupted images: a row per model and condition, NaN for an undefined metric.

    The keywords are the options of `robustmed evaluate`, but nothing is kept on disk without `out`.

    Args:
        model: what `--model` takes, a list of those, or a module that maps normalised float N×C×H×W images
            to N×classes logits or probabilities. A module is left on its device and in its mode.
        data: a folder, label table, .npz file or dataset name. A checkpoint's own data by default.
        name: a module's name in the results; that of its class by default.
    """
    options = {
        "size": size,
        "ordinal": ordinal or None,
        "grades": _texts(grades),
        "images": images and os.fspath(images),
        "id_column": id_column,
        "label_column": label_column,
        "group_column": group_column,
        "skip_unreadable": skip_unreadable or None,
    }
    options = {key: value for key, value in options.items() if value is not None}
    described = {
        "input_size": input_size,
        "mean": mean,
        "std": std,
        "classes": _texts(classes),
        "outputs": outputs,
    }
    foreign = validated(ForeignOptions, {**described, "arch": arch, "trust": trust}, "model")
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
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
            stack.enter_context(borrowed(model))
            roster: Roster = [(name or type(model).__name__, Foreign(model).told(foreign))]
        else:
            sources = _many(model)
            if name or not (sources and all(isinstance(each, str | os.PathLike) for each in sources)):
                raise InputError(
                    "model must be a path, a list of paths, or an nn.Module; only that takes a name."
                )
            roster = load_roster([os.fspath(each) for each in sources], foreign)
        dataset = dataset_for(roster, None if data is None else os.fspath(data), options)
        rows, _ = job.run(job.entrants(roster, dataset), dataset)
    table = pd.DataFrame(rows)
    return table.astype({key: float for key in table.columns if key.startswith((*METRICS, "recall_"))})


def _texts(names: Sequence[object] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(map(str, names))


def _many(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
