"""Calibrates a checkpoint on a sweep over the validation split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.storage import check_free, exclusive_file
from robustbench_med.evaluation.model_sources import NamedModel
from robustbench_med.evaluation.prepare import prepare_command
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.views.calibration_fit import FITTERS, check_fittable, fit_calibration


def calibrate_command(
    model: object, out: Path, method: str, overwrite: bool, keywords: Mapping[str, Any]
) -> None:
    """Write the calibrated checkpoint that a command or an API call asks for."""
    if method not in FITTERS:
        raise unknown("calibration method", method, FITTERS)
    check_free(out, overwrite)
    calibrated = calibrated_checkpoint(
        prepare_command([NamedModel(model)], {**keywords, "split": "val"}), method
    )
    with exclusive_file(out):
        calibrated.save(out)
    note(f"Saved {out}.")


def calibrated_checkpoint(sweep: Sweep, method: str) -> Checkpoint:
    """A copy of the sweep's one checkpoint, calibrated on all the sweep's cells."""
    (model,) = sweep.models
    checkpoint, data = model.source.checkpoint, sweep.data
    header = checkpoint.header
    if header.calibration:
        robust = header.calibrated_by_recipe
        fix = "Train it with robust_calibration=none" if robust else "Calibrate the one that it was made from"
        raise InputError(f"This checkpoint is calibrated already. {fix}.")
    check_fittable(method, data.classes, data.labels[sweep.rows])
    calibration = fit_calibration(method, list(sweep.cells()), header.classes)
    return replace(
        checkpoint,
        header=header.model_copy(update={"calibration": calibration}),
        trained_on=np.concatenate([checkpoint.trained_on, data.content[sweep.rows]]),
    )
