"""The registry of tasks. Other code calls a task's methods, and never asks which task it is."""

from robustbench_med.core.errors import InputError
from robustbench_med.tasks.classification import Classification
from robustbench_med.tasks.features import Feature
from robustbench_med.tasks.finding_thresholds import FindingThresholds
from robustbench_med.tasks.multi_label import MultiLabel
from robustbench_med.tasks.operating_point import OperatingPoint
from robustbench_med.tasks.predicted_masks import PredictedMasks
from robustbench_med.tasks.ranking import Ranking
from robustbench_med.tasks.segmentation import Segmentation
from robustbench_med.tasks.task import Headlines, Task

__all__ = [
    "DEFAULT_TASK",
    "MULTI_LABEL",
    "PREDICTED_MASKS",
    "RANKING",
    "SEGMENTATION",
    "TASKS",
    "Feature",
    "Headlines",
    "Task",
    "task_named",
]

DEFAULT_TASK: Task = Classification()
MULTI_LABEL: Task = MultiLabel()
SEGMENTATION: Task = Segmentation()
RANKING: Task = Ranking()  # these two are of imported predictions alone
PREDICTED_MASKS: Task = PredictedMasks()
TASKS: dict[str, Task] = {
    task.name: task
    for task in (
        DEFAULT_TASK,
        OperatingPoint(),
        MULTI_LABEL,
        FindingThresholds(),
        SEGMENTATION,
        RANKING,
        PREDICTED_MASKS,
    )
}


def task_named(name: str) -> Task:
    """The task that a stored file names.

    Example:
        >>> task_named("segmentation").headlines(ordinal=False).agreement
        'dice'
    """
    if name not in TASKS:
        raise InputError(f"This robustmed does not know the task '{name}'. Upgrade it.")
    return TASKS[name]
