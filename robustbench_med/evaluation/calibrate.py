"""Calibrates a checkpoint on a sweep over the validation split."""

from robustbench_med.errors import InputError
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.models.calibration_fit import calibrated, check_fittable
from robustbench_med.models.checkpoint import Checkpoint


def calibrate(checkpoint: Checkpoint, sweep: Sweep, method: str) -> Checkpoint:
    """A copy of the checkpoint, calibrated on all the cells of the sweep."""
    if checkpoint.header.calibration:
        robust = checkpoint.header.recipe.get("robust_calibration", "none") != "none"
        fix = "Train it with robust_calibration=none" if robust else "Calibrate the one that it was made from"
        raise InputError(f"This checkpoint is calibrated already. {fix}.")
    check_fittable(method, sweep.data)
    predictions = {cell.slot.condition: cell.probabilities for cell in sweep.cells(lambda slot: False)}
    return calibrated(checkpoint, method, sweep.data, predictions)
