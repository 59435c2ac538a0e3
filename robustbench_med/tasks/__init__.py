"""The registry of tasks. Other code calls a task's methods, and never asks which task it is."""

from robustbench_med.core.errors import InputError
from robustbench_med.tasks.classification import Classification
from robustbench_med.tasks.features import Feature
from robustbench_med.tasks.finding_thresholds import FindingThresholds
from robustbench_med.tasks.multi_label import MultiLabel
from robustbench_med.tasks.operating_point import OperatingPoint
from robustbench_med.tasks.segmentation import Segmentation
from robustbench_med.tasks.task import Headlines, Task

__all__ = [
    "DEFAULT_TASK",
    "MULTI_LABEL",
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
TASKS: dict[str, Task] = {
    task.name: task
    for task in (DEFAULT_TASK, OperatingPoint(), MULTI_LABEL, FindingThresholds(), SEGMENTATION)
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
