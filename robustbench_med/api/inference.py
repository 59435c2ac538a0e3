"""The public functions that run models."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from torch import nn

from robustbench_med.api.keywords import (
    ModelKeywords,
    PathLike,
    Runs,
    ViewKeywords,
    check_keywords,
    data_frame,
    views_of,
)
from robustbench_med.compute.devices import pick_device
from robustbench_med.core.caveats import each_caveat_once
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import many
from robustbench_med.evaluation.calibrate import calibrate_command
from robustbench_med.evaluation.model_sources import NamedModel
from robustbench_med.evaluation.prepare import prepare_command
from robustbench_med.evaluation.stored import evaluate_sweep
from robustbench_med.formats.inference import DEFAULT_DRAWS
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.classifier import Classifier, Origin
from robustbench_med.models.foreign.modules import restored_afterwards

AnyModel = PathLike | Classifier | nn.Module
_NOT_OF_THE_SWEEP = ("model", "out", "overwrite", "method", "options", "keep")


def load_model(
    path: PathLike, *, device: str = "cpu", trust: bool = False, arch: str | None = None
) -> Classifier:
    """The classifier in a checkpoint, with `.classes` and `.predict(images)`. Needs no network access.

    A backbone of the user's own is built only with `trust`, or from the FILE.py:NAME that `arch` gives.
    """
    checkpoint = Checkpoint.load(Path(path)).with_code(path, trust=trust, backbone=arch)
    classifier = checkpoint.classifier().to(pick_device(device))
    classifier.origin = Origin(str(Path(path)), checkpoint.header, checkpoint.trained_on, checkpoint.code)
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
    split: str | None = None,
    seed: int = 0,
    limit: int | None = None,
    size: int | None = None,
    fit: str | None = None,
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
    task: str | None = None,
    masks: PathLike | None = None,
    uncertain: str | None = None,
    blank: str | None = None,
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
    accept_class_order: bool | None = None,
    name: str | None = None,
    train_seed: int | Iterable[int] | None = None,
    transform: str | Callable[..., object] | None = None,
    check_against: PathLike | Iterable[PathLike] | None = None,
    calibration: PathLike | Iterable[PathLike] | None = None,
    tta: str | None = None,
    mc_dropout: int | None = None,
    adapt: str | None = None,
    calibrate: str | None = None,
    fit_on: Runs | None = None,
    positive: str | int | Sequence[str | int] | None = None,
    threshold: float | None = None,
    at_sensitivity: float | None = None,
    at_specificity: float | None = None,
    prevalence: float | None = None,
    by: str | Sequence[str] | None = None,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    """Evaluate on clean and corrupted images: a row per model and condition, NaN for an undefined metric.

    The keywords are the options of `robustmed evaluate`, but nothing is kept on disk without `out`.

    Args:
        model: what `--model` takes, what `load_model` returns, or a module that maps normalised float
            N×C×H×W images to N×classes logits or probabilities; or a list of those, or a dict by name.
            A module is run in eval mode, and then left on its device and in its mode.
        data: a folder, label table, .npz file or dataset name. A checkpoint's own data by default.
        split: by default the test split of a model's own data, or of data that brings a split, and all the
            images of any other data.
        name: in the results; that of the file or class by default. Models that share it are one method.
        transform: a module's own pipeline from a PIL image to a tensor: a Compose, or FILE.py:NAME.
    """
    keywords = {key: value for key, value in locals().items() if key not in _NOT_OF_THE_SWEEP}
    of_views: Any = {key: keywords.pop(key) for key in ViewKeywords.__annotations__ if key != "metadata"}
    models, views = _named(model, name), views_of(of_views)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        stack.enter_context(restored_afterwards([each.model for each in models]))
        stack.enter_context(each_caveat_once())
        evaluated = evaluate_sweep(prepare_command(models, keywords), folder, overwrite, views, many(keep))
    assert evaluated is not None
    return data_frame(evaluated.rows)


def calibrate(
    model: AnyModel,
    out: PathLike,
    *,
    method: str = "temperature",
    data: PathLike | None = None,
    split: str = "val",
    corruption: str | Iterable[str] = (),
    severity: int | Iterable[int] | None = None,
    sigma: float | Iterable[float] = (),
    suite: PathLike | Iterable[PathLike] = (),
    backend: str = "torch",
    seed: int = 0,
    batch_size: int = 64,
    device: str = "auto",
    precision: str = "fp32",
    overwrite: bool = False,
    **options: Unpack[ModelKeywords],
) -> Path:
    """Fit a calibration on the validation split, write it to `out`, and give that path.

    It is fitted on clean images, and under any conditions that are given. For a checkpoint, `out` is a
    calibrated copy unless it ends in .json. Otherwise it is the file that `evaluate` takes as `calibration`.
    """
    keywords = {key: value for key, value in locals().items() if key not in _NOT_OF_THE_SWEEP}
    check_keywords(options, ModelKeywords)
    with restored_afterwards([model]):
        calibrate_command(model, Path(out), method, overwrite, keywords | options)
    return Path(out)


def _named(model: object, name: str | None) -> list[NamedModel]:
    if isinstance(model, Mapping):
        if name:
            raise InputError("A dict names its models itself. Leave out name.")
        models = [NamedModel(each, str(key)) for key, each in model.items()]
    else:  # nn.Sequential can be iterated over, but is one model
        models = [NamedModel(each) for each in ([model] if isinstance(model, nn.Module) else many(model))]
    if not models:
        raise InputError("Give at least one model.")
    return models
