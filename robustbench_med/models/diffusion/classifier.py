"""A diffusion network as a classifier: how it samples, and how draws become probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.compute.devices import widest_float
from robustbench_med.models.classifier import Batch, NetworkClassifier, Output
from robustbench_med.models.diffusion.dual_stream import DualStreamEncoder, Encoding
from robustbench_med.models.diffusion.head import DiffusionHead, Draws
from robustbench_med.options.inference import Sampling

_MOST_VALUES = 2**24  # in one of the sampler's tensors


class DiffusionNetwork(nn.Module):
    """The encoder and the head, as a checkpoint stores them."""

    def __init__(self, encoder: DualStreamEncoder, head: DiffusionHead) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, inputs: Tensor) -> Tensor:
        """v_trans: the logits that can be differentiated without going through the sampler."""
        logits: Tensor = self.head.fusion(self.encoder(inputs)).prior
        return logits


@dataclass
class DiffusionClassifier(NetworkClassifier):
    """Encodes images, draws labels for them by reverse diffusion, and reads probabilities from the draws."""

    explained_score: ClassVar[str] = (
        "the fusion prior's logit (v_trans) of the predicted class, through the global stream"
    )

    network: DiffusionNetwork
    sampling: Sampling

    @property
    def backbone(self) -> nn.Module:
        return self.network.encoder.backbone

    def obstacle_to_compiling(self) -> str:
        return "another rounding could make a diffusion model choose other patches"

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
        widest = max(len(self.classes) * self._noise_fields, self.network.head.width)
        return _MOST_VALUES // (self.sampling.draws * widest)

    @property
    def _noise_fields(self) -> int:
        """How often the sampler adds noise: DDPM at every step, and DDIM only at its start."""
        return self.sampling.step_count if self.sampling.sampler == "ddpm" else 1

    @torch.no_grad()
    def read_out(self, encoding: Encoding, batch: Batch) -> Output:
        """The output for encoded images, by the sampling's readout. `batch` need only name the images."""
        readout, space = self.sampling.readout, self.network.head.space
        if readout == "encoder":
            return Output.of_logits(encoding.global_prior, self.task)
        draws = self._draws(encoding, batch)
        labels = draws.labels.to(widest_float(draws.labels.device))  # N×draws×classes
        by_draw, mean_label = space.probabilities(labels), labels.mean(1)
        if readout == "mean" and draws.mean_posterior is not None:
            probabilities = functional.normalize(draws.mean_posterior.to(labels.dtype), p=1)
        elif readout == "mean" and space.clr:
            probabilities = by_draw.mean(1)
        else:
            probabilities = space.probabilities(mean_label)
        extras = {
            "variance_of_logits": (space.temperature * mean_label).var(1, correction=0),
            # The mean total variation distance of the draws from their mean.
            "spread_of_draws": (by_draw - by_draw.mean(1, keepdim=True)).abs().sum(2).mean(1) / 2,
        }
        return Output(probabilities, extras)

    def _draws(self, encoding: Encoding, batch: Batch) -> Draws:
        """Sample with each image's own random numbers. Readouts of one network share the draws."""
        device, fields, steps = encoding.global_prior.device, self._noise_fields, self.sampling.step_count
        count = 1 if self.sampling.readout == "single" else self.sampling.draws

        def draw() -> Draws:
            noise = batch.randomness(device).normal(fields, count, len(self.classes)).transpose(0, 1)
            with torch.autocast(device.type, enabled=False):  # the sampler magnifies rounding errors
                return self.network.head.draw(encoding, noise, steps)

        return batch.once(("draws", self.network_key, fields, count, steps), draw)
