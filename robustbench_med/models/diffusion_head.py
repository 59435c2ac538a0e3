"""The head of a diffusion classifier: token fusion, guidance map, denoiser, loss and sampling."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.models.dual_stream import Encoding
from robustbench_med.models.label_diffusion import (
    ALPHA_BAR,
    LabelSpace,
    add_noise,
    sample,
    timestep_features,
)
from robustbench_med.records.architecture import HeadSpec
from robustbench_med.records.inference import DEFAULT_DRAWS, TIMESTEPS


class Fused(NamedTuple):
    prior: Tensor  # v_trans: N×classes logits
    features: Tensor  # F_ref, pooled: N×width


def guidance_map(encoding: Encoding, cells: int) -> Tensor:
    """N×cells×classes: the K×K map, row by row, repeated or cut to `cells`."""
    side = encoding.local_tokens.shape[1]
    index = torch.arange(cells, device=encoding.global_prior.device) % side**2
    distance = ((index // side - index % side).abs() / max(1, side - 1))[:, None]
    return (1 - distance) * encoding.global_prior[:, None] + distance * encoding.local_prior[:, None]


class Fusion(nn.Module):
    """Joins the global and local tokens: by a Transformer layer (equation 3), or by a learned static mix."""

    def __init__(self, spec: HeadSpec, classes: int, widths: tuple[int, int], patches: int) -> None:
        super().__init__()
        width = spec.fusion_width
        self.from_global, self.from_local = (
            nn.Sequential(nn.LayerNorm(w), nn.Linear(w, width)) for w in widths
        )
        self.prior = nn.Linear(width, classes)
        self.layer = None
        if spec.fusion == "transformer":
            self.layer = nn.TransformerEncoderLayer(width, 8, 2 * width, batch_first=True)
        else:
            self.mix = nn.Parameter(torch.zeros(patches + 1, width))

    def forward(self, encoding: Encoding) -> Fused:
        tokens = [self.from_global(encoding.global_token)[:, None], self.from_local(encoding.local_tokens)]
        sequence = torch.cat(tokens, dim=1)
        if self.layer is None:
            mixed = (self.mix.softmax(0) * sequence).sum(1)
            return Fused(self.prior(mixed), mixed)
        refined = self.layer(sequence)
        return Fused(self.prior(refined[:, 0]), refined[:, 1:].mean(1))


class _Block(nn.Module):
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

    def forward(self, z: Tensor, times: Tensor, guidance: Tensor, features: Tensor) -> Tensor:
        """`z` and `guidance` are N×cells×classes; `times` is N×cells, or one for all."""
        time = self.time(timestep_features(times, 32))
        first, *others = self.blocks
        hidden = first(self.enter(torch.cat([z, guidance], dim=-1)), time)
        weights = self.gate(hidden * self.semantic(features)[:, None])
        hidden = (
            hidden * weights.softmax(-1) * weights.shape[-1]
        )  # a bare softmax would shrink it by its width
        for block in others:
            hidden = block(hidden, time)
        # At high noise, ε is nearly z. Predicting only the rest keeps the estimate of z₀ from blowing up.
        return add_noise(self.leave(hidden), z, self.alpha_bar[times][..., None])


class DiffusionHead(nn.Module):
    def __init__(self, spec: HeadSpec, classes: int, widths: tuple[int, int], patches: int) -> None:
        super().__init__()
        self.space = LabelSpace(classes, spec.label_space == "clr", spec.scale, spec.smoothing)
        self.fusion = Fusion(spec, classes, widths, patches)
        self.denoiser = Denoiser(classes, spec.fusion_width, spec.denoiser_width)

    def loss(self, encoding: Encoding, labels: Tensor, alpha: float, gamma: float) -> Tensor:
        """Equations 4 and 5, plus the cross-entropy that gives v_trans its meaning."""
        fused = self.fusion(encoding)
        guidance = guidance_map(encoding, DEFAULT_DRAWS)
        times = torch.randint(TIMESTEPS, guidance.shape[:2], device=labels.device)
        noise = torch.randn_like(guidance)
        z = add_noise(self.space.target(labels)[:, None], noise, self.denoiser.alpha_bar[times][..., None])
        errors = (self.denoiser(z, times, guidance, fused.features) - noise).square().sum(2).mean(1)
        per_image_nll = functional.cross_entropy(fused.prior, labels, reduction="none")
        weights = 1 + alpha * (1 - (-per_image_nll.detach()).exp()) ** gamma
        loss: Tensor = (weights * errors + per_image_nll).mean()
        return loss

    def draw(self, encoding: Encoding, noise: Tensor, steps: int) -> Tensor:
        """N×draws×classes samples of z₀. For `noise`, …×N×draws×classes, see `sample`."""
        features, guidance = self.fusion(encoding).features, guidance_map(encoding, noise.shape[2])

        def denoise(z: Tensor, time: int) -> Tensor:
            predicted: Tensor = self.denoiser(
                z, torch.full((1, 1), time, device=z.device), guidance, features
            )
            return predicted

        return sample(denoise, noise, steps, self.space.bounds)
