"""Users' own corruptions."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.conditions import SWEEP
from robustbench_med.core.errors import InputError
from robustbench_med.core.user_files import UserFile
from robustbench_med.corruptions.registry import CORRUPTIONS, SEVERITIES, Corruption, Op, Operation

_RESERVED = ("clean", SWEEP, "mean")
_ALIKE = 0.9  # the correlation of two channels that are changed by the same draws


def register_corruption(levels: Sequence[Any]) -> Callable[[Op], Op]:
    """Add a corruption under the decorated function's name.

    The function gets `(images, level, draws)`: uint8 N×3×H×W images, the one of the five `levels` that goes
    with the severity, and each image's own random numbers (`draws.uniform(*shape)`, `draws.normal(*shape)`,
    `draws.generators()`). It returns uint8 images of the same shape.

    The results of a corruption that is registered by a `--plugin` are reused until its file changes. Those of
    one that is registered in any other way are computed anew each time.

    Args:
        levels: the function's parameter at severities 1 to 5.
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
                isinstance(result, Tensor) and result.dtype == torch.uint8 and result.shape == images.shape
            ):
                raise InputError(f"The corruption {name} must return a uint8 tensor of its input's shape.")
            return result

        CORRUPTIONS[name] = Corruption(name, checked, tuple(levels), code=IN_MEMORY)
        return function

    return register


def load_plugins(paths: Iterable[Path]) -> None:
    """Run Python files that register corruptions. Each of those is then known by its file's digest."""
    for path in map(Path, paths):
        before = dict(CORRUPTIONS)
        code = UserFile(path).digest()
        for name, corruption in CORRUPTIONS.items():
            if corruption is not before.get(name):
                CORRUPTIONS[name] = replace(corruption, code=code)


def behaviour(operation: Operation, level: Any) -> str:
    """A digest of what an operation does to a trial image, which may show a change in a file it reads."""
    trial = torch.randint(256, (1, 3, 224, 224), generator=torch.Generator().manual_seed(0)).byte()
    result = operation(trial, level, PerImageRandom([], ["trial"], trial.device))
    return hashlib.sha256(result.numpy().tobytes()).hexdigest()


def draws_by_channel(operation: Operation, level: Any) -> bool:
    """Whether an operation gives each channel noise of its own, as against one shadow, stain or tint.

    It corrupts a grey ramp twice. The two results differ by chance alone, and that difference is alike in
    all channels only if they share their draws.
    """
    ramp = torch.linspace(48, 208, 224).byte().expand(1, 3, 224, 224).contiguous()
    first, second = (operation(ramp, level, PerImageRandom([], [image_id], ramp.device)) for image_id in "ab")
    by_chance = (first.float() - second)[0].flatten(1)  # channels×pixels
    is_random = (by_chance.std(dim=1) > 0).all()
    return bool(is_random and torch.corrcoef(by_chance).abs().min() < _ALIKE)
