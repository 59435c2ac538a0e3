"""The one preparation of an evaluation: from models, data and options to a sweep that is ready to run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustbench_med.analysis.own_predictions import OwnPredictions
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.core.caveats import collected_caveats
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import many
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.spec import data_options
from robustbench_med.evaluation.adaptation import check_adaptable
from robustbench_med.evaluation.held_out import default_split, held_out_from, say_if_training_is_unknown
from robustbench_med.evaluation.loaded_model import Target, load_models
from robustbench_med.evaluation.model_sources import ModelSource, NamedModel, take_sources
from robustbench_med.evaluation.options import EvaluationOptions, take_options
from robustbench_med.evaluation.resolve_data import check_fits, resolve_data
from robustbench_med.evaluation.sweep import Sweep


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
        data = held_out_from(sources, data, options.split)
        check_fits(sources, data)
        models = load_models(sources, Target.of(data), options.device, options.precision)
        check_adaptable(models, data, options.split)
    of_split = [data.leak] if data.leak and options.split == "test" else []
    sweep = Sweep(
        [model.with_caveats([*of_split, *data.caveats, *caveats]) for model in models], data, options
    )
    sweep.check_channel_orders()
    return sweep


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
    data, split = resolve_data(sources, location, data_options(rest)), keywords.get("split")
    options = replace(options, split=split or default_split(sources, data))
    sweep = prepare(sources, data, options, is_said_to_be_held_out=split == "all")
    if own and sweep.data.task.dense:
        raise InputError("A segmentation has no predictions file. Leave out --check-against.")
    if own:
        records = [model.record for model in sweep.models]
        sweep.own_predictions = OwnPredictions(own, records, sweep.ids, sweep.data.classes, sweep.data.task)
    return sweep
