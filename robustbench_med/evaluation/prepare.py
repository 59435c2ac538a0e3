"""The one preparation of an evaluation: from models, data and options to a sweep that is ready to run."""

import os
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from robustbench_med.analysis.own_predictions import OwnPredictions
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.errors import InputError
from robustbench_med.data.dataset import Dataset
from robustbench_med.evaluation.adaptation import check_adaptable
from robustbench_med.evaluation.held_out import (
    default_split,
    held_out_from,
    say_if_training_is_unknown,
    say_if_validation_was_learnt,
)
from robustbench_med.evaluation.loaded_model import Target, load_models
from robustbench_med.evaluation.model_sources import ModelSource, read_sources
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.evaluation.resolve_data import check_fits, resolve_data
from robustbench_med.evaluation.segmenter_checks import checked_segmenter
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.options.sweep import SweepOptions


def prepare(
    sources: Sequence[ModelSource],
    data: Dataset,
    options: EvaluationOptions,
    *,
    is_said_to_be_held_out: bool = False,
) -> Sweep:
    """Refuse what would give a wrong number, and load the models onto the device, each with its caveats."""
    with collected_caveats() as caveats:
        if not is_said_to_be_held_out:
            say_if_training_is_unknown(sources, data)
        say_if_validation_was_learnt(sources, data, options.split)
        data = held_out_from(sources, data, options.split)
        check_fits(sources, data)
        _check_loaders(sources, data)
        models = load_models(sources, Target.of(data), options.device, options.precision)
        check_adaptable(models, data, options.split)
    of_split = [data.leak] if data.leak and options.split == "test" else []
    sweep = Sweep(
        [model.with_caveats([*of_split, *data.caveats, *caveats]) for model in models], data, options
    )
    sweep.models = [checked_segmenter(model, sweep) for model in sweep.models]
    return sweep


def _check_loaders(sources: Sequence[ModelSource], data: Dataset) -> None:
    """Refuse a pipeline that decodes files itself, if they hold other values than our copies."""
    loading = [source.transform for source in sources if source.transform and source.transform.loads_files]
    if not loading or data.files is None:
        return
    for row in data.rows("all"):
        try:
            with Image.open(data.files[row]) as picture:
                is_plain = picture.mode in ("L", "RGB")
        except OSError:  # DICOM, for one
            is_plain = False
        if not is_plain:
            raise InputError(
                f"{loading[0].label} loads files itself, but is given 8-bit grey or RGB copies of the "
                f"corrupted images. {data.ids[row]} is no such file, so it would find other values than in "
                "training. Start the pipeline from an 8-bit PIL image instead, and pass --transpose if the "
                "loader transposed these files."
            )


def prepare_command(
    models: Sequence[object],
    location: str | os.PathLike[str] | None,
    options: SweepOptions,
    ranks: Ranks = ALONE,
) -> Sweep:
    """Prepare what a command or an API call asks for. The cheap checks come first.

    Args:
        models: each is what --model takes, what `load_model` returns, or a module.
        location: of the data; None for the data that the models were trained with.
    """
    evaluation = EvaluationOptions.of(options.conditions, options.images, options.compute, ranks)
    sources = read_sources(models, options.models, options.foreign, options.inference, evaluation.device)
    data = resolve_data(sources, location, options.data)
    evaluation = replace(evaluation, split=options.images.split or default_split(sources, data))
    sweep = prepare(sources, data, evaluation, is_said_to_be_held_out=options.images.split == "all")
    own_files = options.models.check_against
    if own_files:
        records = [model.record for model in sweep.models]
        sweep.own_predictions = OwnPredictions(own_files, records, sweep.data, sweep.rows)
    return sweep
