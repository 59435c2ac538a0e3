"""Settles which task some data is for. It is the one place that asks."""

from robustbench_med.core.errors import InputError
from robustbench_med.data.source import Source
from robustbench_med.data.spec import Reading
from robustbench_med.data.targets.classification import ClassReader
from robustbench_med.data.targets.multi_label import FindingsReader
from robustbench_med.data.targets.reader import TargetReader
from robustbench_med.data.targets.segmentation import MaskReader
from robustbench_med.tasks import DEFAULT_TASK, MULTI_LABEL

TARGET_READERS: dict[str, TargetReader] = {
    reader.task.name: reader for reader in (ClassReader(), FindingsReader(), MaskReader())
}


def reader_of_task(name: str | None) -> TargetReader:
    """The reader for a task's name, or for classification where none is named."""
    return TARGET_READERS[name or DEFAULT_TASK.name]


def reader_for(source: Source, spec: Reading) -> TargetReader:
    """The reader for the task that the layout or the user names, or that the labels leave no doubt of."""
    if source.task is not DEFAULT_TASK:
        if spec.task not in (None, source.task.name):
            raise InputError(
                f"{source.name} is {source.task.name} data, which does not suit {spec.task}. Check --task."
            )
        return reader_of_task(source.task.name)
    is_open = not (spec.task or spec.map_labels or spec.trained)
    if is_open and any("|" in label for label in source.joined_findings()):
        return reader_of_task(MULTI_LABEL.name)
    return reader_of_task(spec.task)
