"""What an ONNX file's metadata says of its model: by ONNX's own keys, Ultralytics', or a list of classes."""

import ast
import json
import re
from collections.abc import Mapping
from pathlib import Path

from robustbench_med.core.errors import InputError, listing
from robustbench_med.models.foreign.spec import Facts, Question
from robustbench_med.options.models import MAX_SIZE

_CLASS_KEYS = ("names", "classes", "class_names", "labels", "id2label")
# The mean and deviation, on a scale of 0 to 1, for each value of ONNX's Image.NominalPixelRange.
_PIXEL_RANGES = {
    "normalized_0_1": ((0.0,), (1.0,)),
    "normalized_1_1": ((0.5,), (0.5,)),
    "nominalrange_0_255": ((0.0,), (1 / 255,)),
    "nominalrange_16_235": ((-16 / 219,), (1 / 219,)),
}
_OF_NORMALISATION = re.compile(r"(^|[^a-z])(mean|std)s?($|[^a-z])")  # in a key
_TASKS_WITH_BOXES = ("detect", "segment", "pose", "obb")  # of Ultralytics


def read_metadata(metadata: Mapping[str, str], path: Path) -> tuple[Facts, tuple[Question, ...]]:
    """The facts that the metadata states, and the questions that it raises but does not answer.

    Example:
        >>> metadata = {"author": "Ultralytics", "task": "classify", "names": "{0: 'nv', 1: 'mel'}"}
        >>> facts, _ = read_metadata(metadata, Path("best.onnx"))
        >>> facts.classes, facts.mean, facts.std
        (('nv', 'mel'), (0.0,), (1.0,))
    """
    entries = {key.casefold(): value for key, value in metadata.items()}
    pixel_range, size = entries.get("image.nominalpixelrange", "").casefold(), None
    if entries.get("author") == "Ultralytics":
        if entries.get("task") in _TASKS_WITH_BOXES:
            raise InputError(
                f"{path} is an Ultralytics model for '{entries['task']}', whose outputs are boxes. Wrap it "
                "in a module that gives a score for each image or pixel: --model FILE.py:NAME"
            )
        pixel_range, size = "normalized_0_1", _square_side(entries.get("imgsz", ""))
    mean, std = _PIXEL_RANGES.get(pixel_range, (None, None))
    named = (_class_names(entries[key]) for key in _CLASS_KEYS if key in entries)
    classes = next(filter(None, named), None)

    questions = []
    if stated := [f"{key} = {value:.60}" for key, value in entries.items() if _states_numbers(key, value)]:
        text = (
            f"{path} states {listing(stated, 4)}, but not on which scale. Give its normalisation on a scale "
            "of 0 to 1: --mean R,G,B --std R,G,B"
        )
        questions.append(Question(text, settled_by=("mean", "transform")))
    if entries.get("image.bitmappixelformat", "").casefold().startswith("bgr"):
        text = (
            f"{path} says that it takes BGR. Give a pipeline that makes it of RGB: --transform FILE.py:NAME"
        )
        questions.append(Question(text, settled_by=("transform",)))
    return Facts(input_size=size, mean=mean, std=std, classes=classes), tuple(questions)


def _states_numbers(key: str, value: str) -> bool:
    """Whether an entry looks like the mean or the deviation of a normalisation."""
    return bool(_OF_NORMALISATION.search(key) and re.search(r"\d", value))


def _literal(text: str) -> object:
    """A value as Python writes it; None for any other text. No code is run."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _class_names(text: str) -> tuple[str, ...] | None:
    """The names in a list, or in a dict whose keys count from 0."""
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        names = _literal(text)
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items()}
        names = [by_index.get(str(index)) for index in range(len(by_index))]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return None
    return tuple(names)


def _square_side(text: str) -> int | None:
    match _literal(text):
        case [int(height), int(width)] if height == width and 0 < height <= MAX_SIZE:
            return height
    return None
