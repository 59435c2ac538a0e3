"""Binds a condition to the code that puts images into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from robustbench_med.compute.pixels import luminance
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.caveats import say_caveat
from robustbench_med.core.code_digests import joint_code
from robustbench_med.core.conditions import CLEAN, SWEEP, Condition, Scale, blur_caveat
from robustbench_med.core.errors import InputError, unknown
from robustbench_med.corruptions import reference
from robustbench_med.corruptions.acquisition.fault import FAULTS, Fault
from robustbench_med.corruptions.custom import behaviour, behaviour_of_fault, draws_by_channel
from robustbench_med.corruptions.extra import opencv_version, require
from robustbench_med.corruptions.fault_step import FaultStep, to_eight_bits
from robustbench_med.corruptions.gaussian_sweep import gaussian_sweep
from robustbench_med.corruptions.registry import REVISION, SEVERITIES, Operation, find, full_names

BACKENDS = ("torch", "reference")
_CPU_CHUNK = 4 * 224 * 224  # pixels at a time, so that intermediate results stay in the processor's cache
_GPU_CHUNK = 128 * 224 * 224


def chunk_pixels(device: torch.device) -> int:
    """How many pixels are corrupted at a time on a device."""
    return _CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK


@dataclass(frozen=True)
class Corruptor:
    """A condition, with what makes its images: an `operation`, a `fault`, or several that are `composed`.

    A dataset's images go through `before_resizing` as they are decoded, and then through
    `apply_after_resizing`; `CorruptedBatches` does both. `apply` is for images that are in memory.

    Attributes:
        condition: the corruption and its severity.
        operation: that of a benchmark's corruption, or of a user's like it.
        level: the operation's parameters at this severity.
        versions: the name and version of each other package that has a hand in the pixels.
        source: for a user's own corruption, the digest of its plugin or `IN_MEMORY`.
        on_host: whether its work is on the CPU, wherever the images are.
        fault: for an acquisition fault, that and its level.
        composed: for `A+B`, the corruptors of A and of B.
        repeat: how often the same operation comes before this one in an `A+B`.
    """

    condition: Condition
    operation: Operation | None = None
    level: Any = None
    versions: tuple[tuple[str, str], ...] = ()
    source: str | None = None
    on_host: bool = False
    fault: FaultStep | None = None
    composed: tuple["Corruptor", ...] = ()
    repeat: int = 0

    @property
    def parts(self) -> tuple["Corruptor", ...]:
        """The single corruptions that it applies in turn."""
        return self.composed or (self,)

    @property
    def before_resizing(self) -> list[FaultStep]:
        """The faults that change the image as it is decoded: those that nothing else comes before."""
        leading = takewhile(lambda part: part.fault, self.parts)
        return [part.fault for part in leading if part.fault and not part.fault.is_harmless]

    @property
    def after_resizing(self) -> tuple["Corruptor", ...]:
        """The parts that act at the protocol size: the first that is no fault, and all that follow it."""
        leading = list(takewhile(lambda part: part.fault, self.parts))
        return self.parts[len(leading) :]

    @property
    def has_faults(self) -> bool:
        """Whether it is an acquisition fault, or an `A+B` with one among its parts."""
        return any(part.fault for part in self.parts)

    @property
    def moves_masks(self) -> bool:
        return any(part.fault and part.fault.moves_masks for part in self.parts)

    @property
    def key_of_models_draws(self) -> list[object]:
        """What a model that samples is seeded by. It has no fault, so a harmless one changes nothing."""
        conditions = [part.condition for part in self.parts if not part.fault] or [CLEAN]
        return [word for condition in conditions for word in condition]

    @cached_property
    def keeps_one_channel(self) -> bool:
        """Whether a grey image is one channel of its RGB result, since their mean would weaken the noise.

        The published benchmarks do weaken it, and they stay as they are.
        """
        is_users_noise = self.operation and self.source and draws_by_channel(self.operation, self.level)
        return self.condition.is_sweep or bool(is_users_noise)

    def identity(self, channels: int) -> list[object]:
        """With `source`, all that determines the pixels, beside the images, their ids and the protocol."""
        if self.composed:
            return [part.identity(channels) for part in self.composed]
        if self.fault:
            of_users = [behaviour_of_fault(self.fault)] if self.source else []
            return [REVISION, *self.condition, self.fault.fault.unit, *of_users]
        if self.operation is None:
            return []
        level = behaviour(self.operation, self.level) if self.source else repr(self.level)
        of_grey = ["one channel"] if channels == 1 and self.keeps_one_channel else []
        return [REVISION, *self.condition, level, *self.versions, *of_grey]

    def apply(self, images: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """Corrupt a batch. A fault takes these images as the decoded ones, and no resizing follows it.

        Args:
            images: uint8 N×C×H×W, with 1 or 3 channels. The result has the same shape and device.
            ids: one for each image.
            seed: with the condition and an image's id, it fixes that image's random numbers.
        """
        return self.apply_after_resizing(_with_faults(images, self.before_resizing, ids, seed), ids, seed)

    def apply_after_resizing(self, images: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """As `apply`, for images that have been through the faults `before_resizing` already."""
        for part in self.after_resizing:
            images = (
                _with_faults(images, [part.fault], ids, seed)
                if part.fault
                else part._operate(images, ids, seed)
            )
        return images

    def move_after_resizing(self, masks: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """Move uint8 N×H×W masks as `apply_after_resizing` moves their images."""
        for part in self.after_resizing:
            if part.fault:
                masks = part.fault.move(masks[:, None], ids, seed)[:, 0]
        return masks

    def _operate(self, images: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """Apply the `operation`. Grey images are corrupted as RGB and converted back."""
        if self.operation is None or not images.numel():
            return images
        channels, key = images.shape[1], (seed, *self.condition, *["again"] * self.repeat)
        result = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
        for chunk in _chunks(images):
            randomness = PerImageRandom(key, ids[chunk], images.device)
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


def _chunks(images: Tensor) -> list[slice]:
    """The parts of an N×C×H×W batch that are corrupted at a time."""
    count, _, height, width = images.shape
    size = max(1, chunk_pixels(images.device) // (height * width))
    return [slice(start, start + size) for start in range(0, count, size)]


def _with_faults(images: Tensor, faults: Sequence[FaultStep], ids: Sequence[str], seed: int) -> Tensor:
    """Faults on uint8 N×C×H×W images, which are rounded to 8 bits again only after the last."""
    if not faults or not images.numel():
        return images
    for step in faults:
        step.refuse_other_units("an 8-bit image")
        if images.shape[1] == 1:
            step.refuse_grey("the images are")
    result = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
    for chunk in _chunks(images):
        brightness = images[chunk] / 255
        for step in faults:
            brightness = step.apply(brightness, ids[chunk], seed)
        result[chunk] = to_eight_bits(brightness)
    return result


def create_corruptor(name: str, severity: float, backend: str = "torch") -> Corruptor:
    """The corruptor of a corruption at a severity.

    Args:
        name: a registered corruption or fault, whose last word may be left out; several of those joined by
            `+`; or `gaussian_sweep`.
        severity: 1 to 5, or σ for `gaussian_sweep`. A fault's condition has its default level in place of it.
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

    names = full_names(name)
    if len(names) > 1:
        return compose(
            [create_corruptor(part, severity, backend) for part in names], checked_severity(severity)
        )
    (name,) = names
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
    highest = math.inf if fault.highest is None else fault.highest
    if not (isinstance(level, Real) and math.isfinite(level) and fault.harmless <= float(level) <= highest):
        allowed = f"from {fault.harmless:g}" + ("" if fault.highest is None else f" to {highest:g}")
        raise InputError(f"The levels of {fault.name} go {allowed} ({fault.unit}), and so not {level!r}.")
    condition = Condition.of(fault.name, level, Scale(fault.unit, fault.harmless))
    return Corruptor(condition, fault=FaultStep(fault, float(level)), source=fault.code)


def compose(parts: Sequence[Corruptor], severity: int) -> Corruptor:
    """The corruptor of `A+B`: one corruption after another, each with the random numbers that it has alone.

    A corruption that comes a second time gets new ones.

    Args:
        parts: single corruptions, in their order.
        severity: that of the condition.

    Example:
        >>> str(create_corruptor("camera/underexposure+shot", 2).condition)
        'camera/underexposure+shot_noise 2'
    """
    names = [part.condition.corruption for part in parts]
    numbered = []
    for place, part in enumerate(parts):
        repeat = names[:place].count(names[place])
        numbered.append(replace(part, repeat=repeat, fault=part.fault and replace(part.fault, repeat=repeat)))
    condition, sources = Condition("+".join(names), severity), [part.source for part in parts if part.source]
    corruptor = Corruptor(
        condition,
        versions=tuple(dict.fromkeys(version for part in parts for version in part.versions)),
        source=joint_code(sources),
        on_host=any(part.on_host for part in parts),
        composed=tuple(numbered),
    )
    for part in corruptor.after_resizing:
        if part.fault and part.fault.fault.in_hounsfield:
            raise InputError(
                f"{part.condition.corruption} needs Hounsfield units, but in {condition.corruption} it would "
                "get an 8-bit image. Name it first."
            )
    return corruptor


def corruptor_of(condition: Condition, backend: str = "torch") -> Corruptor:
    """The corruptor of a condition as a run stores it, in which a fault's severity is its level."""
    if condition.is_clean:
        return NO_CORRUPTION
    if condition.corruption in FAULTS:
        return fault_at_level(FAULTS[condition.corruption], condition.severity)
    return create_corruptor(*condition, backend)


def checked_severity(severity: float) -> int:
    """A severity as a whole number. Any but 1 to 5 is refused."""
    if severity not in SEVERITIES:
        raise InputError(f"Severity must be 1, 2, 3, 4 or 5, not {severity!r}.")
    return int(severity)


def check_size(corruptors: Sequence[Corruptor], side: int) -> None:
    """Refuse a size that the reference cannot take, and warn of one that makes blurs too strong."""
    for corruptor in corruptors:
        for part in corruptor.parts:
            if isinstance(part.operation, reference.Published):
                reference.check_size(part.condition.corruption, side)
    if too_strong := blur_caveat((corruptor.condition for corruptor in corruptors), side):
        say_caveat(too_strong, "Use larger images, or --size 224.")
