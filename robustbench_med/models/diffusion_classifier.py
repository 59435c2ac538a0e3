"""A diffusion network as a classifier: how it samples, and how draws become probabilities."""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn

from robustbench_med.devices import widest_float
from robustbench_med.models.classifier import Batch, NetworkClassifier, Output
from robustbench_med.models.diffusion_head import DEFAULT_DRAWS, DiffusionHead
from robustbench_med.models.dual_stream import DualStreamEncoder, Encoding
from robustbench_med.models.label_diffusion import TIMESTEPS
from robustbench_med.storage import Record

_DEFAULT_STEPS = {"ddim": 10, "ddpm": TIMESTEPS}


class Sampling(Record):
    model_config = ConfigDict(strict=True)

    readout: Literal["mean", "logit-mean", "single", "encoder"] = "mean"
    sampler: Literal["ddim", "ddpm"] = "ddim"
    draws: int = Field(default=DEFAULT_DRAWS, ge=1, le=10_000)
    steps: int | None = Field(default=None, ge=1, le=TIMESTEPS)

    @property
    def step_count(self) -> int:
        return self.steps or _DEFAULT_STEPS[self.sampler]

    def record(self) -> dict[str, str | int]:
        """As a run stores it."""
        return self.model_dump() | {"steps": self.step_count}

    def changes(self) -> dict[str, str | int]:
        """The settings that differ from the defaults."""
        changed = self.model_dump(exclude_defaults=True)
        return {
            key: value
            for key, value in changed.items()
            if (key, value) != ("steps", _DEFAULT_STEPS[self.sampler])
        }


class DiffusionNetwork(nn.Module):
    def __init__(self, encoder: DualStreamEncoder, head: DiffusionHead) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, inputs: Tensor) -> Tensor:
        """v_trans: the logits that can be differentiated without going through the sampler."""
        logits: Tensor = self.head.fusion(self.encoder(inputs)).prior
        return logits


@dataclass
class DiffusionClassifier(NetworkClassifier):
    network: DiffusionNetwork
    sampling: Sampling
    encoder_key: str | None = None  # classifiers with the same one share the encoder's pass over a batch

    @property
    def backbone(self) -> nn.Module:
        return self.network.encoder.backbone

    def uncalibrated(self, batch: Batch) -> Output:
        key = ("encoding", self.encoder_key)
        return self.read_out(batch.once(key, lambda: self.network.encoder(self.shared_inputs(batch))), batch)

    @torch.no_grad()
    def read_out(self, encoding: Encoding, batch: Batch) -> Output:
        head, sampling, device = self.network.head, self.sampling, encoding.global_prior.device
        if sampling.readout == "encoder":
            return Output.of_logits(encoding.global_prior)
        fields = sampling.step_count if sampling.sampler == "ddpm" else 1
        draws = 1 if sampling.readout == "single" else sampling.draws

        def draw() -> Tensor:
            noise = batch.draws(device).normal(fields, draws, len(self.classes)).transpose(0, 1)
            with torch.autocast(device.type, enabled=False):  # the sampler magnifies rounding errors
                return head.draw(encoding, noise, sampling.step_count).to(widest_float(device))

        z = batch.once(("draws", self.network_key, fields, draws, sampling.step_count), draw)
        each, centre = head.space.probabilities(z), z.mean(1)
        of_each = sampling.readout == "mean" and head.space.clr
        return Output(
            probabilities=each.mean(1) if of_each else head.space.probabilities(centre),
            extras={
                "variance_of_logits": (head.space.temperature * centre).var(1, correction=0),
                "spread_of_draws": (each - each.mean(1, keepdim=True)).abs().sum(2).mean(1) / 2,
            },
        )
