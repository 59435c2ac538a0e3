"""The public function on new cases without labels. It loads torch only to run a model."""

import os
from pathlib import Path

import pandas as pd

from robustbench_med.api.keywords import PathLike, run_sources, with_option_keywords
from robustbench_med.core.caveats import each_caveat_once
from robustbench_med.core.errors import InputError
from robustbench_med.monitoring.command import monitor_cases
from robustbench_med.monitoring.options import (
    ImageOptions,
    MonitoredViews,
    MonitorOptions,
    refuse_without_a_model,
)
from robustbench_med.monitoring.outcome import Monitoring
from robustbench_med.runs.sources import RunSource


@with_option_keywords
def monitor(
    new: PathLike,
    reference: RunSource | pd.DataFrame,
    *,
    model: object = None,
    options: MonitorOptions,
    views: MonitoredViews,
    of_images: ImageOptions,
) -> Monitoring:
    """Tell whether new cases, which need no labels, have shifted from those of a reference run.

    The result has the keys of `robustmed monitor --json` as attributes, such as `shifted`, `p`, `flag_rate`
    and `aligned_threshold`. Its `model_dump()` is a dict of them.

    Args:
        new: a predictions file or a run folder; or, with `model`, a folder of images or a table of them.
        reference: a run of the same model, or the table that `evaluate` has returned.
        model: the reference's model: what `--model` takes, what `load_model` returns, or a module.
    """
    if not isinstance(new, str | os.PathLike):
        raise InputError(f"The new cases are the path of a file or a folder, not {type(new).__name__}.")
    references = run_sources(reference)
    if len(references) != 1:
        raise InputError("Give one run as the reference.")
    with each_caveat_once():
        if model is None:
            refuse_without_a_model(of_images)
            return monitor_cases(Path(new), references[0], views, options)
        from robustbench_med.evaluation.unlabelled import UnlabelledImages  # these load torch
        from robustbench_med.models.foreign.modules import restored_afterwards

        with restored_afterwards([model]):
            predict = UnlabelledImages(model, Path(new), of_images, views)
            return monitor_cases(Path(new), references[0], views, options, predict)
