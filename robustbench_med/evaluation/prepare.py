"""The one preparation of an evaluation: from models, data and options to a sweep that is ready to run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robustbench_med.analysis.own_predictions import OwnPredictions
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.core.errors import InputError, warn
from robustbench_med.core.keywords import many
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.spec import data_options
from robustbench_med.evaluation.adaptation import check_adaptable
from robustbench_med.evaluation.loaded_model import Target, load_models
from robustbench_med.evaluation.model_sources import ModelSource, NamedModel, take_sources
from robustbench_med.evaluation.options import EvaluationOptions, take_options
from robustbench_med.evaluation.resolve_data import check_fits, check_leaks, resolve_data
from robustbench_med.evaluation.sweep import Sweep


def prepare(sources: Sequence[ModelSource], data: Dataset, options: EvaluationOptions) -> Sweep:
    """Refuse what would give a wrong number, and load the models onto the device."""
    rows = data.rows(options.split, options.limit)
    check_leaks(sources, data, options.split, rows)
    check_fits(sources, data)
    models = load_models(sources, Target.of(data), options.device, options.precision)
    check_adaptable(models, data, options.split)
    for model in models:
        if model.calibration and (seen := np.isin(data.content[rows], model.calibration.fitted_on()).sum()):
            warn(
                f"{model.record.name} was calibrated on {seen:,} of these {len(rows):,} images, or on "
                "identical ones. That flatters its results."
            )
    return Sweep(models, data, options)


def prepare_command(
    models: Sequence[NamedModel], keywords: Mapping[str, Any], *, ranks: Ranks = ALONE
) -> Sweep:
    """Prepare what a command or an API call asks for. The cheap checks come first.

    Args:
        keywords: options under the names of their flags: of the sweep, of the models, and of the data.
    """
    rest = dict(keywords)
    options = take_options(rest, ranks)
    sources = take_sources(models, rest, options.device)
    location, own = rest.pop("data", None), [Path(each) for each in many(rest.pop("check_against", None))]
    sweep = prepare(sources, resolve_data(sources, location, data_options(rest)), options)
    if own and sweep.data.task.dense:
        raise InputError("A segmentation has no predictions file. Leave out --check-against.")
    if own:
        records = [model.record for model in sweep.models]
        sweep.own_predictions = OwnPredictions(own, records, sweep.ids, sweep.data.classes, sweep.data.task)
    return sweep
