"""The one preparation of an evaluation: from models, data and options to a sweep that is ready to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.data.dataset import Dataset
from robustbench_med.data.spec import data_options
from robustbench_med.evaluation.model_sources import ModelSource, NamedModel, load_models, take_sources
from robustbench_med.evaluation.options import EvaluationOptions, take_options
from robustbench_med.evaluation.resolve_data import check_leaks, resolve_data
from robustbench_med.evaluation.sweep import Sweep


def prepare(sources: Sequence[ModelSource], data: Dataset, options: EvaluationOptions) -> Sweep:
    """Refuse what would give a wrong number, and load the models onto the device."""
    check_leaks(sources, data, options.split, data.rows(options.split, options.limit))
    return Sweep(load_models(sources, options.device, options.precision, data), data, options)


def prepare_command(
    models: Sequence[NamedModel], keywords: Mapping[str, Any], *, foreign: bool = False, ranks: Ranks = ALONE
) -> Sweep:
    """Prepare what a command or an API call asks for. The cheap checks come first.

    Args:
        keywords: options under the names of their flags: of the sweep, of the models, and of the data.
        foreign: models trained elsewhere are taken too.
    """
    rest = dict(keywords)
    options = take_options(rest, ranks)
    sources = take_sources(models, rest, options.device, foreign=foreign)
    location = rest.pop("data", None)
    return prepare(sources, resolve_data(sources, location, data_options(rest)), options)
