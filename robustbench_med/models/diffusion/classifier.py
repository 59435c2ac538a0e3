"""A diffusion network as a classifier: how it samples, and how draws become probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.compute.devices import widest_float
from robustbench_med.formats.inference import Sampling
from robustbench_med.models.classifier import Batch, NetworkClassifier, Output
from robustbench_med.models.diffusion.dual_stream import DualStreamEncoder, Encoding
from robustbench_med.models.diffusion.head import DiffusionHead, Draws

_MOST_VALUES = 2**24  # in one of the sampler's tensors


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
    explained_score: ClassVar[str] = (
        "the fusion prior's logit (v_trans) of the predicted class, through the global stream"
    )

    network: DiffusionNetwork
    sampling: Sampling

    @property
    def backbone(self) -> nn.Module:
        return self.network.encoder.backbone

    def infer(self, batch: Batch) -> Output:
        return self.read_out(self.start(batch), batch)

    @torch.no_grad()
    def start(self, batch: Batch) -> Encoding:
        key = ("encoding", self.encoder_key)
        encoding: Encoding = batch.once(key, lambda: self.network.encoder(self.shared_inputs(batch)))
        return encoding

    def finish(self, started: Sequence[Encoding], batch: Batch) -> Output:
        """Sample for all the batches at once: a step is many small calls, however few the images."""
        return self.read_out(Encoding(*map(torch.cat, zip(*started, strict=True))), batch)

    def most_to_finish(self) -> int:
        noise = len(self.classes) * (self.sampling.step_count if self.sampling.sampler == "ddpm" else 1)
        return _MOST_VALUES // (self.sampling.draws * max(noise, self.network.head.width))

    @torch.no_grad()
    def read_out(self, encoding: Encoding, batch: Batch) -> Output:
        head, sampling, device = self.network.head, self.sampling, encoding.global_prior.device
        if sampling.readout == "encoder":
            return Output.of_logits(encoding.global_prior, self.task)
        fields = sampling.step_count if sampling.sampler == "ddpm" else 1
        draws = 1 if sampling.readout == "single" else sampling.draws

        def draw() -> Draws:
            noise = batch.randomness(device).normal(fields, draws, len(self.classes)).transpose(0, 1)
            with torch.autocast(device.type, enabled=False):  # the sampler magnifies rounding errors
                return head.draw(encoding, noise, sampling.step_count)

        drawn = batch.once(("draws", self.network_key, fields, draws, sampling.step_count), draw)
        z = drawn.labels.to(widest_float(device))
        each, centre = head.space.probabilities(z), z.mean(1)
        if sampling.readout == "mean" and drawn.mean_posterior is not None:
            probabilities = functional.normalize(drawn.mean_posterior.to(z.dtype), p=1)
        elif sampling.readout == "mean" and head.space.clr:
            probabilities = each.mean(1)
        else:
            probabilities = head.space.probabilities(centre)
        return Output(
            probabilities=probabilities,
            extras={
                "variance_of_logits": (head.space.temperature * centre).var(1, correction=0),
                "spread_of_draws": (each - each.mean(1, keepdim=True)).abs().sum(2).mean(1) / 2,
            },
        )
