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
from robustbench_med.corruptions import reference
from robustbench_med.corruptions.acquisition.fault import FAULTS, Fault
from robustbench_med.corruptions.custom import behaviour, draws_by_channel
from robustbench_med.corruptions.extra import opencv_version, require
from robustbench_med.corruptions.gaussian_sweep import gaussian_sweep
from robustbench_med.corruptions.registry import REVISION, SEVERITIES, Operation, find

BACKENDS = ("torch", "reference")
_CPU_CHUNK = 4 * 224 * 224  # pixels at a time, so that intermediate results stay in the processor's cache
_GPU_CHUNK = 128 * 224 * 224


@dataclass(frozen=True)
class Corruptor:
    """A condition, with the operation and parameters that make its images.

    Attributes:
        condition: the corruption and its severity.
        operation: None for clean images.
        level: the operation's parameters at this severity.
        versions: the name and version of each other package that has a hand in the pixels.
        source: for a user's own corruption, the digest of its plugin or `IN_MEMORY`.
        on_host: whether its work is on the CPU, wherever the images are.
    """

    condition: Condition
    operation: Operation | None = None
    level: Any = None
    versions: tuple[tuple[str, str], ...] = ()
    source: str | None = None
    on_host: bool = False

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
        """Corrupt a batch. Grey images are corrupted as RGB and converted back.

        Args:
            images: uint8 N×C×H×W, with 1 or 3 channels. The result has the same shape and device.
            ids: one for each image.
            seed: with the condition and an image's id, it fixes that image's random numbers.
        """
        if self.operation is None or not images.numel():
            return images
        count, channels, height, width = images.shape
        chunk_pixels = _CPU_CHUNK if images.device.type == "cpu" else _GPU_CHUNK
        chunk_size = max(1, chunk_pixels // (height * width))
        result = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
        for start in range(0, count, chunk_size):
            chunk = slice(start, start + chunk_size)
            randomness = PerImageRandom((seed, *self.condition), ids[chunk], images.device)
            as_rgb = images[chunk].expand(-1, 3, -1, -1).contiguous()
            corrupted = self.operation(as_rgb, self.level, randomness)
            if channels == 3:
                result[chunk] = corrupted
            elif self.keeps_one_channel:
                result[chunk] = corrupted[:, 1:2]  # the green channel
            else:
                result[chunk] = luminance(corrupted)
        return result


NO_CORRUPTION = Corruptor(CLEAN)


def create_corruptor(name: str, severity: float, backend: str = "torch") -> Corruptor:
    """The corruptor of a corruption at a severity.

    Args:
        name: a registered corruption, whose last word may be left out, or `gaussian_sweep`.
        severity: 1 to 5, or σ for `gaussian_sweep`.
        backend: "torch", or "reference" for the published packages. Only their corruptions differ by it.

    Example:
        >>> corruptor = create_corruptor("shot", 3)
        >>> str(corruptor.condition), corruptor.level
        ('shot_noise 3', 12)
    """
    if backend not in BACKENDS:
        raise unknown("back end", backend, BACKENDS)
    if name == SWEEP:
        if not (isinstance(severity, Real) and 0 < severity <= 1):
            raise InputError(f"σ must be above 0 and at most 1, on the 0–1 pixel scale, not {severity!r}.")
        return Corruptor(Condition(SWEEP, float(severity)), gaussian_sweep, float(severity))

    if name in FAULTS:
        return fault_at_level(FAULTS[name], FAULTS[name].levels[checked_severity(severity) - 1])

    corruption, severity = find(name), checked_severity(severity)
    condition = Condition(corruption.name, severity)
    if backend == "reference" and corruption.published:
        versions = require(reference.modules_for(corruption.name), "--backend reference")
        return Corruptor(condition, reference.Published(corruption.name, severity), versions=tuple(versions))

    versions = [corruption.pictures_from] if corruption.pictures_from else []
    if corruption.uses_opencv:
        versions.append(opencv_version(f"The corruption {corruption.name}"))
    return Corruptor(
        condition,
        corruption.operation,
        level=corruption.levels[severity - 1],
        versions=tuple(versions),
        source=corruption.code,
        on_host=severity in corruption.on_host,
    )


def fault_at_level(fault: Fault, level: float) -> Corruptor:
    """The corruptor of an acquisition fault at a level in its unit, which is the condition's severity."""

    def on_fitted_images(images: Tensor, level: float, draws: PerImageRandom) -> Tensor:
        return fault.operation(images / 255, level, draws).mul(255).round().clamp(0, 255).byte()

    return Corruptor(Condition.of(fault.name, level), on_fitted_images, float(level), source=fault.code)


def checked_severity(severity: float) -> int:
    """A severity as a whole number. Any but 1 to 5 is refused."""
    if severity not in SEVERITIES:
        raise InputError(f"Severity must be 1, 2, 3, 4 or 5, not {severity!r}.")
    return int(severity)


def check_size(corruptors: Sequence[Corruptor], side: int) -> None:
    """Refuse a size that the reference cannot take, and warn of one that makes blurs too strong."""
    for corruptor in corruptors:
        if isinstance(corruptor.operation, reference.Published):
            reference.check_size(corruptor.condition.corruption, side)
    if too_strong := blur_caveat((corruptor.condition for corruptor in corruptors), side):
        say_caveat(too_strong, "Use larger images, or --size 224.")
