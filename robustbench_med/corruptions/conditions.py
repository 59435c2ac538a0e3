"""A condition is what happens to the images before a model sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from robustbench_med.corruptions import noise
from robustbench_med.corruptions.draws import Draws
from robustbench_med.corruptions.registry import REVISION, SEVERITIES, Operation, find
from robustbench_med.errors import InputError
from robustbench_med.pixels import luminance

SWEEP = "gaussian_sweep"
_CPU_CHUNK = 4 * 224 * 224  # pixels at a time, so that intermediate results stay in the processor's cache
_GPU_CHUNK = 128 * 224 * 224


@dataclass(frozen=True)
class Condition:
    corruption: str
    severity: int | float  # 1 to 5; σ for the Gaussian sweep; 0 for clean
    operation: Operation | None = None
    level: Any = None

    def __str__(self) -> str:
        return self.corruption if self.operation is None else f"{self.corruption} {self.severity:g}"

    def identity(self) -> list[object]:
        """All that determines the pixels, beside the images, their ids, the seed and the device type."""
        return [] if self.operation is None else [REVISION, self.corruption, self.severity, repr(self.level)]

    def apply(self, images: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """Corrupt uint8 N×C×H×W images. Grey ones are corrupted as RGB and converted back."""
        if self.operation is None or not images.numel():
            return images
        budget = _CPU_CHUNK if images.device.type == "cpu" else _GPU_CHUNK
        step = max(1, budget // (images.shape[2] * images.shape[3]))
        result = torch.empty(images.shape, dtype=torch.uint8, device=images.device)
        for start in range(0, len(images), step):
            part = slice(start, start + step)
            draws = Draws((seed, self.corruption, self.severity), ids[part], images.device)
            rgb = self.operation(images[part].expand(-1, 3, -1, -1).contiguous(), self.level, draws)
            result[part] = rgb if images.shape[1] == 3 else luminance(rgb)
        return result


CLEAN = Condition("clean", 0)


def condition(name: str, severity: float) -> Condition:
    if name == SWEEP:
        if not (isinstance(severity, Real) and 0 < severity <= 1):
            raise InputError(f"σ must be above 0 and at most 1, on the 0–1 pixel scale, not {severity!r}.")
        return Condition(SWEEP, float(severity), noise.gaussian_sweep, float(severity))
    found = find(name)
    level = found.levels[_checked(severity) - 1]
    return Condition(found.name, int(severity), found.operation, level)


def _checked(severity: float) -> int:
    if severity not in SEVERITIES:
        raise InputError(f"Severity must be 1, 2, 3, 4 or 5, not {severity!r}.")
    return int(severity)


def plan_conditions(
    corruptions: Iterable[str], severities: Iterable[int] | None, sigmas: Iterable[float]
) -> list[Condition]:
    """Clean, each corruption at each severity, then the Gaussian sweep; each of them once."""
    levels = [_checked(severity) for severity in (SEVERITIES if severities is None else severities)]
    names = [name for name in corruptions if name != CLEAN.corruption]
    if SWEEP in names:
        raise InputError(f"{SWEEP} has no severities. Give its σ values with --sigma, such as 0.05,0.1.")
    if names and not levels:
        raise InputError("The list of severities is empty.")
    wanted = [(name, level) for name in names for level in levels] + [(SWEEP, sigma) for sigma in sigmas]
    conditions = [CLEAN, *(condition(*pair) for pair in wanted)]
    return list({(each.corruption, each.severity): each for each in conditions}.values())
