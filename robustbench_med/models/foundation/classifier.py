"""The classifiers on a hub model: one that is fine-tuned whole, and a probe on a frozen encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustbench_med.compute.devices import to_device
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import digest
from robustbench_med.core.version import versions
from robustbench_med.formats.architecture import HubArchitecture, Preprocessing
from robustbench_med.models.classifier import Batch, NetworkClassifier, Output
from robustbench_med.models.foundation.encoders import create_encoder
from robustbench_med.models.foundation.feature_cache import FeatureCache, Features
from robustbench_med.models.foundation.files import HUB, ModelFiles, is_timms
from robustbench_med.models.foundation.preprocessing import own_preprocessing


class ProbeHead(nn.Linear):
    """A linear layer on standardised features. It computes in float32, whatever the encoder does."""

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        self.register_buffer("feature_mean", torch.zeros(width))
        self.register_buffer("feature_std", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward((features.float() - self.feature_mean) / self.feature_std)


class HubNetwork(nn.Module):
    """An encoder, and a linear head that gives the logits."""

    def __init__(self, backbone: nn.Module, head: nn.Linear, dropout: float) -> None:
        super().__init__()
        self.backbone, self.dropout, self.head = backbone, nn.Dropout(dropout), head

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.dropout(self.backbone(inputs)))
        return logits


@dataclass
class Probe(NetworkClassifier):
    """A head on a frozen encoder. In training and in a sweep, its features come through the cache.

    `infer` and `predict` always run the encoder, so a profile is of its real cost.
    """

    network: HubNetwork
    frozen_digest: str | None = field(default=None, kw_only=True)  # None once the encoder may be changed

    def stop_sharing(self) -> None:
        super().stop_sharing()
        self.frozen_digest = None

    def obstacle_to_compiling(self) -> str:
        return "a probe's features are cached, for later runs too"

    def start(self, batch: Batch) -> Tensor | Output:
        """The images wait for `finish`, so that the host waits for a GPU once in a pool of batches."""
        return batch.images if self.frozen_digest else self.infer(batch)

    @torch.no_grad()
    def finish(self, started: Sequence[Any], batch: Batch) -> Output:
        if not self.frozen_digest:
            return super().finish(started, batch)
        features = batch.once(
            ("features", self.frozen_digest, self.preprocessing),
            lambda: to_device(self.features(started), started[0].device),
        )
        return Output.of_logits(self.network.head(features), self.task)

    @torch.no_grad()
    def features(self, batches: Sequence[Tensor]) -> Features:
        """The N×width features of batches of uint8 images. The encoder gets only those that are new to it."""
        assert self.frozen_digest is not None
        images, device = torch.cat(list(batches)), batches[0].device

        def encode(places: list[int]) -> Features:
            new_images = images.index_select(0, to_device(np.array(places), device))
            parts = [self.network.backbone(self.inputs(part)) for part in new_images.split(len(batches[0]))]
            return torch.cat(parts).float().cpu().numpy()

        precision = "bf16" if torch.is_autocast_enabled(device.type) else "fp32"
        cache = FeatureCache(self.frozen_digest, self._surroundings, device.type, precision)
        return cache.features(images.cpu().numpy(), encode)

    @cached_property
    def _surroundings(self) -> str:
        """A digest of the preprocessing, and of the libraries that turn the encoder's files into features."""
        library = "timm" if hasattr(self.network.backbone, "pretrained_cfg") else "transformers"
        return digest(self.preprocessing.model_dump(), versions("torch", "torchvision", library))


def create_hub_classifier(
    architecture: HubArchitecture, classes: list[str], preprocessing: Preprocessing | None, pretrained: bool
) -> NetworkClassifier:
    """What `create_classifier` gives for a model from the hub. A frozen encoder is always read from there."""
    files, is_frozen = ModelFiles(architecture.source), bool(architecture.frozen_digest)
    if is_frozen:
        _check_is_the_encoder(files, architecture)
    preprocessing = preprocessing or own_preprocessing(files, architecture.input_size)
    encoder, width = create_encoder(architecture, len(preprocessing.mean), pretrained=pretrained or is_frozen)
    head = (ProbeHead if is_frozen else nn.Linear)(width, architecture.outputs)
    network = HubNetwork(encoder, head, architecture.dropout).eval()
    any_layout = is_timms(files.config if is_frozen else architecture.config)
    if is_frozen:
        return Probe(
            network, preprocessing, classes, any_layout=any_layout, frozen_digest=architecture.frozen_digest
        )
    return NetworkClassifier(network, preprocessing, classes, any_layout=any_layout)


def _check_is_the_encoder(files: ModelFiles, architecture: HubArchitecture) -> None:
    """Refuse any files but those that a probe was fitted on. Its head would mean nothing on others."""
    advice = f"Say where that encoder is now: --arch FOLDER, or --arch {HUB}ID@REVISION"
    try:
        found = files.digest()
    except InputError as error:
        raise InputError(f"{error} The probe needs {architecture.backbone}. {advice}") from error
    if found != architecture.frozen_digest:
        raise InputError(
            f"{files.source} is not the encoder that the probe was fitted on: its weights or settings have "
            f"changed. {advice}"
        )
