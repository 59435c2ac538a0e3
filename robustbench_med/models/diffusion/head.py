"""The head of a diffusion classifier: token fusion, guidance map, loss and sampling."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.formats.architecture import HeadSpec
from robustbench_med.models.diffusion.denoisers import AnchoredDenoiser, Conditioning, Denoised, Denoiser
from robustbench_med.models.diffusion.dual_stream import Encoding
from robustbench_med.models.diffusion.label_diffusion import ALPHA_BAR, LabelSpace, add_noise, sample
from robustbench_med.options.inference import DEFAULT_DRAWS, TIMESTEPS


class Fused(NamedTuple):
    """The global and local tokens of N images, joined."""

    prior: Tensor  # v_trans: N×classes logits
    features: Tensor  # F_ref, pooled: N×width


class Draws(NamedTuple):
    """The labels that the sampler has drawn for N images."""

    labels: Tensor  # samples of z₀: N×draws×classes
    mean_posterior: Tensor | None  # N×classes: over all draws and steps, if the denoiser has a posterior


def guidance_map(encoding: Encoding, cells: int) -> Tensor:
    """The paper's K×K guidance map as N×cells×classes: row by row, repeated or cut to `cells`.

    It is the global prior on the diagonal, and turns into the local prior with the distance from it.
    """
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
            nn.Sequential(nn.LayerNorm(token), nn.Linear(token, width)) for token in widths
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


class DiffusionHead(nn.Module):
    """The fusion and the denoiser. `widths` are those of the encoder's global and local tokens."""

    def __init__(self, spec: HeadSpec, classes: int, widths: tuple[int, int], patches: int) -> None:
        super().__init__()
        self.space = LabelSpace(classes, spec.label_space == "clr", spec.scale, spec.smoothing)
        self.fusion = Fusion(spec, classes, widths, patches)
        self.width, self.anchored = spec.denoiser_width, spec.denoiser == "anchored"
        self.denoiser = (
            AnchoredDenoiser(self.space, spec.fusion_width, self.width)
            if self.anchored
            else Denoiser(classes, spec.fusion_width, self.width)
        )

    def loss(
        self, encoding: Encoding, labels: Tensor, alpha: float, gamma: float, anchor_share: float = 0.0
    ) -> Tensor:
        """Equations 4 and 5, plus the cross-entropy that gives v_trans its meaning.

        Args:
            encoding: of N images.
            labels: their N classes.
            alpha: an image's denoising error has the weight 1 + alpha · (1 − p)^gamma, where p is the
                probability that v_trans gives its class.
            gamma: see `alpha`.
            anchor_share: of the cells that diffuse a label drawn from the encoder's probabilities.
        """
        fused = self.fusion(encoding)
        guidance = guidance_map(encoding, DEFAULT_DRAWS)
        times = torch.randint(TIMESTEPS, guidance.shape[:2], device=labels.device)
        noise = torch.randn_like(guidance)
        diffused = labels[:, None]
        if anchor_share:
            logits = encoding.global_prior.detach()[:, None].expand_as(guidance)
            drawn = functional.gumbel_softmax(logits).argmax(2)
            diffused = torch.where(torch.rand_like(guidance[..., 0]) < anchor_share, drawn, diffused)
        z = add_noise(self.space.target(diffused), noise, self.denoiser.alpha_bar[times][..., None])
        given = Conditioning(encoding.global_prior, guidance, fused.features)
        errors = (self.denoiser(z, times, given).noise - noise).square().sum(2).mean(1)
        per_image_nll = functional.cross_entropy(fused.prior, labels, reduction="none")
        weights = 1 + alpha * (1 - (-per_image_nll.detach()).exp()) ** gamma
        loss: Tensor = (weights * errors + per_image_nll).mean()
        return loss

    def draw(self, encoding: Encoding, noise: Tensor, steps: int) -> Draws:
        """Sample labels. For `noise`, …×N×draws×classes, see `sample`."""
        count = noise.shape[2]
        guidance = guidance_map(encoding, count)
        given = Conditioning(encoding.global_prior, guidance, self.fusion(encoding).features)
        if self.anchored:  # antithetic pairs, whose errors partly cancel
            noise = torch.stack([noise, -noise], dim=3).flatten(2, 3)[:, :, :count]
        summed = torch.zeros_like(encoding.global_prior)

        def denoise(z: Tensor, time: int) -> Tensor:
            step: Denoised = self.denoiser(z, torch.full((1, 1), time, device=z.device), given)
            # Every step's posteriors average to the same probabilities, and the noisier steps' vary less.
            if step.posterior is not None:
                summed.add_(step.posterior.mean(1), alpha=1 - float(ALPHA_BAR[time]))
            return step.noise

        labels = sample(denoise, noise, steps, self.space.bounds)
        return Draws(labels, summed / summed.sum(1, keepdim=True) if self.anchored else None)
