"""The public functions that run models."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

import pandas as pd
from torch import nn

from robustbench_med.analysis.rows import result_rows
from robustbench_med.api.keywords import DataKeywords, PathLike, Runs, check_keywords, data_frame, views_of
from robustbench_med.compute.devices import pick_device
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import many
from robustbench_med.evaluation.calibrate import calibrate_command
from robustbench_med.evaluation.model_sources import NamedModel
from robustbench_med.evaluation.prepare import prepare_command
from robustbench_med.evaluation.stored import evaluate_sweep
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import Classifier, Origin
from robustbench_med.models.foreign.classifier import restored_afterwards
from robustbench_med.records.inference import DEFAULT_DRAWS

AnyModel = PathLike | Classifier | nn.Module
_NOT_OF_THE_SWEEP = ("model", "name", "out", "overwrite", "calibrate", "fit_on", "method", "data_options")


def load_model(path: PathLike, *, device: str = "cpu") -> Classifier:
    """The classifier in a checkpoint, with `.classes` and `.predict(images)`. Needs no network access."""
    checkpoint = Checkpoint.load(Path(path))
    classifier = checkpoint.classifier().to(pick_device(device))
    classifier.origin = Origin(str(Path(path)), checkpoint.header, checkpoint.trained_on)
    return classifier


def evaluate(
    model: AnyModel | Sequence[AnyModel] | Mapping[str, AnyModel],
    data: PathLike | None = None,
    *,
    corruption: str | Iterable[str] = (),
    severity: int | Iterable[int] | None = None,
    sigma: float | Iterable[float] = (),
    suite: PathLike | Iterable[PathLike] = (),
    backend: str = "torch",
    rng: str | None = None,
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
    metadata: PathLike | None = None,
    group_pattern: str | None = None,
    map_labels: Mapping[str, str] | str | None = None,
    bit_depth: int | None = None,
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
    weights: str | None = None,
    classes: Sequence[str] | None = None,
    input_size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    outputs: str | None = None,
    trust: bool = False,
    name: str | None = None,
    calibrate: str | None = None,
    fit_on: Runs | None = None,
) -> pd.DataFrame:
    """Evaluate on clean and corrupted images: a row per model and condition, NaN for an undefined metric.

    The keywords are the options of `robustmed evaluate`, but nothing is kept on disk without `out`.

    Args:
        model: what `--model` takes, what `load_model` returns, or a module that maps normalised float
            N×C×H×W images to N×classes logits or probabilities; or a list of those, or a dict by name.
            A module is left on its device and in its mode.
        data: a folder, label table, .npz file or dataset name. A checkpoint's own data by default.
        name: a single model's name in the results; that of its file or class by default.
    """
    keywords = {key: value for key, value in locals().items() if key not in _NOT_OF_THE_SWEEP}
    models, views = _named(model, name), views_of({"calibrate": calibrate, "fit_on": fit_on})
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        for module in (each.model for each in models if isinstance(each.model, nn.Module)):
            stack.enter_context(restored_afterwards(module))
        sweep = prepare_command(models, keywords, foreign=True)
        evaluated = evaluate_sweep(sweep, folder, overwrite, views)
    assert evaluated is not None
    return data_frame(result_rows(evaluated[0], sweep.conditions))


def calibrate(
    model: PathLike | Classifier,
    out: PathLike,
    *,
    method: str = "temperature",
    data: PathLike | None = None,
    corruption: str | Iterable[str] = (),
    severity: int | Iterable[int] | None = None,
    sigma: float | Iterable[float] = (),
    suite: PathLike | Iterable[PathLike] = (),
    backend: str = "torch",
    rng: str | None = None,
    seed: int = 0,
    batch_size: int = 64,
    device: str = "auto",
    precision: str = "fp32",
    overwrite: bool = False,
    **data_options: Unpack[DataKeywords],
) -> Path:
    """Fit a calibration on the validation split, write the calibrated checkpoint `out`, and give its path.

    It is fitted on clean images, and under any conditions that are given.
    """
    keywords = {key: value for key, value in locals().items() if key not in _NOT_OF_THE_SWEEP}
    check_keywords(data_options, DataKeywords)
    calibrate_command(model, Path(out), method, overwrite, keywords | data_options)
    return Path(out)


def _named(model: object, name: str | None) -> list[NamedModel]:
    if isinstance(model, Mapping):
        models = [NamedModel(each, str(key)) for key, each in model.items()]
    else:  # nn.Sequential can be iterated over, but is one model
        models = [
            NamedModel(each, name) for each in ([model] if isinstance(model, nn.Module) else many(model))
        ]
    if not models:
        raise InputError("Give at least one model.")
    if name and (len(models) > 1 or isinstance(model, Mapping)):
        raise InputError("name is for a single model. Name several with a dict: {'a': first, 'b': second}.")
    return models
