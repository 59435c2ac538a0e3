"""The two denoisers: the paper's, and one that is anchored to the encoder's probabilities."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from robustbench_med.models.diffusion.label_diffusion import (
    ALPHA_BAR,
    LabelSpace,
    add_noise,
    timestep_features,
)


class Conditioning(NamedTuple):
    """What a denoiser knows of the images."""

    prior: Tensor  # v_g: N×classes logits
    guidance: Tensor  # N×cells×classes
    features: Tensor  # N×width


class Denoised(NamedTuple):
    """What a denoiser makes of noisy labels."""

    noise: Tensor  # the estimate of ε: N×cells×classes
    posterior: Tensor | None = None  # p(class | z_t, image), if the denoiser has one


class _Block(nn.Module):
    """A residual block whose features the timestep scales and shifts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())
        self.outer = nn.Linear(width, width)

    def forward(self, hidden: Tensor, time: Tensor) -> Tensor:
        scale, shift = torch.chunk(time, 2, dim=-1)
        change: Tensor = self.outer(self.inner(hidden) * (1 + scale) + shift)
        return hidden + change


class Denoiser(nn.Module):
    """ε_θ. It treats each cell alone, as 1×1 convolutions do, so the cells are independent draws."""

    alpha_bar: Tensor

    def __init__(self, classes: int, features: int, width: int) -> None:
        super().__init__()
        self.register_buffer("alpha_bar", torch.tensor(ALPHA_BAR, dtype=torch.float32), persistent=False)
        self.time = nn.Sequential(nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 2 * width))
        self.enter, self.semantic = nn.Linear(2 * classes, width), nn.Linear(features, width)
        self.gate = nn.Linear(width, width)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(3))
        self.leave = nn.Linear(width, classes)

    def output(self, z: Tensor, times: Tensor, given: Conditioning) -> Tensor:
        """The last layer's values. `z` is N×cells×classes; `times` is N×cells, or one for all."""
        time = self.time(timestep_features(times, 32))
        first, *others = self.blocks
        hidden = first(self.enter(torch.cat([z, given.guidance], dim=-1)), time)
        weights = self.gate(hidden * self.semantic(given.features)[:, None])
        # A bare softmax would shrink it by its width.
        hidden = hidden * weights.softmax(-1) * weights.shape[-1]
        for block in others:
            hidden = block(hidden, time)
        values: Tensor = self.leave(hidden)
        return values

    def forward(self, z: Tensor, times: Tensor, given: Conditioning) -> Denoised:
        # At high noise, ε is nearly z. Predicting only the rest keeps the estimate of z₀ from blowing up.
        return Denoised(add_noise(self.output(z, times, given), z, self.alpha_bar[times][..., None]))


class AnchoredDenoiser(nn.Module):
    """Starts as the exact denoiser for the encoder's probabilities, and learns a correction to its logits."""

    def __init__(self, space: LabelSpace, features: int, width: int) -> None:
        super().__init__()
        self.bounds = space.bounds
        self.correction = Denoiser(space.classes, features, width)
        for parameter in self.correction.leave.parameters():
            nn.init.zeros_(parameter)

    @property
    def alpha_bar(self) -> Tensor:
        return self.correction.alpha_bar

    def forward(self, z: Tensor, times: Tensor, given: Conditioning) -> Denoised:
        (low, high), alpha_bar = self.bounds, self.alpha_bar[times][..., None]
        # Bayes' rule. All targets are equally long, so of log p(z_t | class) only the cross term is left.
        evidence = alpha_bar.sqrt() * (high - low) * z / (1 - alpha_bar)
        posterior = (given.prior[:, None] + evidence + self.correction.output(z, times, given)).softmax(-1)
        target = low + (high - low) * posterior
        return Denoised((z - alpha_bar.sqrt() * target) / (1 - alpha_bar).sqrt(), posterior)
