"""Diffusion over labels: the two label spaces, the forward process and the samplers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustbench_med.options.inference import TIMESTEPS

ALPHA_BAR = np.cumprod(1 - np.linspace(1e-4, 0.02, TIMESTEPS))  # ᾱ: the signal's share of the variance


@dataclass(frozen=True)
class LabelSpace:
    """Where a label lives while it diffuses: one-hot, or the scaled centred log-ratio (CLR) of it.

    Example:
        >>> space = LabelSpace(classes=2, clr=True, scale=1.5, smoothing=0.1)
        >>> space.probabilities(space.target(torch.tensor([1])))
        tensor([[0.0500, 0.9500]])
    """

    classes: int
    clr: bool
    scale: float  # λ is this times ln(classes)
    smoothing: float  # ε

    @property
    def temperature(self) -> float:
        """λ, which turns a label of this space into logits."""
        return self.scale * math.log(self.classes) if self.clr else 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        """A target's value for the other classes, and for its own."""
        if not self.clr:
            return 0.0, 1.0
        other = self.smoothing / self.classes
        gap = math.log((1 - self.smoothing + other) / other) / self.temperature
        return -gap / self.classes, gap * (1 - 1 / self.classes)

    def target(self, labels: Tensor) -> Tensor:
        """z₀ of each label: the paper's equation 2, or one-hot."""
        low, high = self.bounds
        return functional.one_hot(labels, self.classes) * (high - low) + low

    def probabilities(self, z: Tensor) -> Tensor:
        """The way back. One-hot values are clamped and renormalised, with the floor that ε gives the CLR."""
        if self.clr:
            return (self.temperature * z).softmax(-1)
        mass = z.clamp(min=1e-12)
        return (1 - self.smoothing) * mass / mass.sum(-1, keepdim=True) + self.smoothing / self.classes


def add_noise(target: Tensor, noise: Tensor, alpha_bar: Tensor) -> Tensor:
    """The forward process: z_t given z₀."""
    return alpha_bar.sqrt() * target + (1 - alpha_bar).sqrt() * noise


def sampling_times(steps: int) -> list[int]:
    """`steps` different timesteps from the last down, spaced quadratically: classes part at low noise.

    Example:
        >>> sampling_times(4)
        [999, 562, 250, 62]
    """
    rank = np.arange(steps)
    rising = rank + np.rint(
        (TIMESTEPS - steps) * ((rank + 1) / steps) ** 2
    )  # adding the rank keeps them apart
    return [int(time) for time in reversed(rising)]


def sample(
    denoise: Callable[[Tensor, int], Tensor], noise: Tensor, steps: int, bounds: tuple[float, float]
) -> Tensor:
    """Run the reverse process from `noise[0]`, with estimates of z₀ clipped to the targets' own `bounds`.

    With one entry in `noise` this is DDIM. With one per step it is ancestral sampling (Algorithm 2), with
    the variance of the posterior.

    Args:
        denoise: from z_t and t to the estimate of its noise.
        noise: standard normal; its first axis has those entries, and the rest is the shape of z.
        steps: the number of calls of `denoise`.
        bounds: see `LabelSpace.bounds`.

    Returns:
        The last estimate of z₀.
    """
    times, z = sampling_times(steps), noise[0]
    for index, time in enumerate(times, 1):
        now = float(ALPHA_BAR[time])
        target = ((z - math.sqrt(1 - now) * denoise(z, time)) / math.sqrt(now)).clamp(*bounds)
        if index == steps:
            break
        then = float(ALPHA_BAR[times[index]])
        variance = (1 - then) / (1 - now) * (1 - now / then) if len(noise) > 1 else 0.0
        kept = math.sqrt((1 - then - variance) / (1 - now))
        z = math.sqrt(then) * target + kept * (z - math.sqrt(now) * target)
        if variance:
            z = z + math.sqrt(variance) * noise[index]
    return target


def timestep_features(times: Tensor, width: int) -> Tensor:
    """Sinusoidal features, …×width."""
    rates = torch.exp(torch.arange(width // 2, device=times.device) * (-2 * math.log(TIMESTEPS) / width))
    angles = times[..., None] * rates * 0.25
    return torch.cat([angles.sin(), angles.cos()], dim=-1)
