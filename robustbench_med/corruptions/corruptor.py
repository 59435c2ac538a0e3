"""Binds a condition to the code that puts images into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from robustbench_med.compute.pixels import luminance
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.caveats import say_caveat
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition, blur_caveat
from robustbench_med.core.errors import InputError, unknown
from robustbench_med.corruptions import noise, reference
from robustbench_med.corruptions.custom import behaviour, draws_by_channel, source_digest
from robustbench_med.corruptions.extra import require
from robustbench_med.corruptions.registry import REVISION, SEVERITIES, Operation, find

BACKENDS = ("torch", "reference")
_CPU_CHUNK = 4 * 224 * 224  # pixels at a time, so that intermediate results stay in the processor's cache
_GPU_CHUNK = 128 * 224 * 224


@dataclass(frozen=True)
class Corruptor:
    """A condition, with the operation and parameters that make its images."""

    condition: Condition
    operation: Operation | None = None
    level: Any = None
    versions: tuple[tuple[str, str], ...] = ()  # of other packages that have a hand in the pixels
    source: str | None = None  # the digest of a user's own code
    on_host: bool = False  # its work is on the CPU, wherever the images are

    @cached_property
    def keeps_one_channel(self) -> bool:
        """Whether a grey image is one channel of its RGB result, since their mean would weaken the noise.

        The published benchmarks do weaken it, and they stay as they are.
        """
        is_users_noise = self.operation and self.source and draws_by_channel(self.operation, self.level)
        return self.condition.is_sweep or bool(is_users_noise)

    def identity(self, channels: int) -> list[object]:
        """With `source`, all that determines the pixels, beside the images, their ids and the protocol."""
        if self.operation is None:
            return []
        level = behaviour(self.operation, self.level) if self.source else repr(self.level)
        of_grey = ["one channel"] if channels == 1 and self.keeps_one_channel else []
        return [REVISION, *self.condition, level, *self.versions, *of_grey]

    def apply(self, images: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """Corrupt uint8 N×C×H×W images. Grey ones are corrupted as RGB and converted back."""
        if self.operation is None or not images.numel():
            return images
        budget = _CPU_CHUNK if images.device.type == "cpu" else _GPU_CHUNK
        step = max(1, budget // (images.shape[2] * images.shape[3]))
        result = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
        for start in range(0, len(images), step):
            part = slice(start, start + step)
            randomness = PerImageRandom((seed, *self.condition), ids[part], images.device)
            rgb = self.operation(images[part].expand(-1, 3, -1, -1).contiguous(), self.level, randomness)
            if images.shape[1] == 3:
                result[part] = rgb
            elif self.keeps_one_channel:
                result[part] = rgb[:, 1:2]  # the green channel
            else:
                result[part] = luminance(rgb)
        return result


NO_CORRUPTION = Corruptor(CLEAN)


def create_corruptor(name: str, severity: float, backend: str = "torch") -> Corruptor:
    """The corruptor of a corruption at a severity.

    Only published corruptions have a reference; the others are the same under both back ends.
    """
    if backend not in BACKENDS:
        raise unknown("back end", backend, BACKENDS)
    if name == SWEEP:
        if not (isinstance(severity, Real) and 0 < severity <= 1):
            raise InputError(f"σ must be above 0 and at most 1, on the 0–1 pixel scale, not {severity!r}.")
        return Corruptor(Condition(SWEEP, float(severity)), noise.gaussian_sweep, float(severity))
    found, step = find(name), checked_severity(severity)
    condition = Condition(found.name, step)
    if backend == "reference" and found.published:
        versions = require(reference.modules_for(found.name), "--backend reference")
        return Corruptor(condition, reference.Published(found.name, step), None, tuple(versions))
    versions = require(found.needs, f"The corruption {found.name}")
    level = found.levels[step - 1]
    source = None if found.published else source_digest(found, level)
    return Corruptor(condition, found.operation, level, tuple(versions), source, step in found.on_host)


def checked_severity(severity: float) -> int:
    if severity not in SEVERITIES:
        raise InputError(f"Severity must be 1, 2, 3, 4 or 5, not {severity!r}.")
    return int(severity)


def check_size(corruptors: Sequence[Corruptor], side: int) -> None:
    """Refuse a size that the reference cannot take, and warn of one that makes blurs too strong."""
    for each in corruptors:
        if isinstance(each.operation, reference.Published):
            reference.check_size(each.condition.corruption, side)
    if too_strong := blur_caveat((corruptor.condition for corruptor in corruptors), side):
        say_caveat(too_strong, "Use larger images, or --size 224.")
