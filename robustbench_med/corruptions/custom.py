"""Users' own corruptions."""

import hashlib
import re
import runpy
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.conditions import SWEEP
from robustbench_med.core.errors import InputError
from robustbench_med.corruptions.registry import CORRUPTIONS, SEVERITIES, Corruption, Op, Operation

_RESERVED = ("clean", SWEEP, "mean")


def register_corruption(levels: Sequence[Any]) -> Callable[[Op], Op]:
    """Add a corruption under the decorated function's name.

    The function gets `(images, level, draws)`: uint8 N×3×H×W images, the one of the five `levels` that goes
    with the severity, and each image's own random numbers (`draws.uniform(*shape)`, `draws.normal(*shape)`,
    `draws.generators()`). It returns uint8 images of the same shape.
    """
    if callable(levels) or len(levels) != len(SEVERITIES):
        raise InputError("Write @register_corruption(levels=[...]) with five levels, one per severity.")

    def register(function: Op) -> Op:
        name = function.__name__
        taken = name in _RESERVED or (name in CORRUPTIONS and CORRUPTIONS[name].published)
        if taken or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise InputError(f"A corruption cannot be called '{name}'. Use a new name in lower case.")

        @wraps(function)
        def checked(images: Tensor, level: Any, randomness: PerImageRandom) -> Tensor:
            result = function(images.clone(), level, randomness)
            if not (
                isinstance(result, Tensor) and (result.dtype, result.shape) == (torch.uint8, images.shape)
            ):
                raise InputError(f"The corruption {name} must return a uint8 tensor of its input's shape.")
            return result

        CORRUPTIONS[name] = Corruption(name, checked, tuple(levels), published=False)
        return function

    return register


def load_plugins(paths: Iterable[Path]) -> None:
    """Run Python files that register corruptions."""
    for path in map(Path, paths):
        if not path.is_file():
            raise InputError(f"The plugin {path} is not a file. Check the path.")
        try:
            runpy.run_path(str(path))
        except Exception as error:
            raise InputError(f"The plugin {path} failed: {type(error).__name__}: {error}") from error


def behaviour(operation: Operation, level: Any) -> str:
    """A digest of what an operation does to a trial image: an edited function gets no old cells."""
    trial = torch.randint(256, (1, 3, 224, 224), generator=torch.Generator().manual_seed(0)).byte()
    result = operation(trial, level, PerImageRandom([], ["trial"], trial.device))
    return hashlib.sha256(result.numpy().tobytes()).hexdigest()
