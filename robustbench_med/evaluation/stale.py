"""Finds models that no longer predict what a run has stored, though no digest of them has changed.

A user's code may read a setting from any file, or call a library that was upgraded. So before its cells are
reused, a few of the real images are predicted again.
"""

from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.console import quietly
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.cell_file import read_cell
from robustbench_med.formats.run import ModelRecord
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.runs.folder import RunFolder

_ROUNDING = {"fp32": 1e-3, "bf16": 0.05}  # in a probability, between machines or batch sizes


def changed_models(sweep: Sweep, folder: RunFolder) -> list[ModelRecord]:
    """Those of the sweep's models whose stored clean cell would be reused, and is not what they predict."""
    with quietly():
        return [model.record for model in sweep.models if _has_changed(sweep, model, folder)]


def _has_changed(sweep: Sweep, model: LoadedModel, folder: RunFolder) -> bool:
    source, slot = model.source.model, model.record.slot(CLEAN)
    runs_users_code = not isinstance(source, Checkpoint) or source.code is not None
    if not runs_users_code or model.base.is_random or folder.checked_key(slot) != sweep.keys()[slot]:
        return False
    stored, _ = read_cell(folder.cell_path(slot))
    if stored.ids != sweep.ids:  # it is damaged, which the writer mends
        return False

    def differing(places: list[int]) -> list[int]:
        now, before = sweep.clean_cell(model, places).probabilities, stored.probabilities[places]
        differs = stored.task.outputs_differ(now, before, _ROUNDING[sweep.options.precision])
        return [place for place, is_other in zip(places, differs, strict=True) if is_other]

    if not (suspects := differing(sweep.telling_places())):
        return False
    # A quantised model's output depends on its batch, so only the batch that the image had can convict it.
    start = suspects[0] - suspects[0] % sweep.batch_size
    return bool(differing(list(range(start, min(start + sweep.batch_size, len(sweep.rows))))))
