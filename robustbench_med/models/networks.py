"""The descriptions of networks that a checkpoint stores. Each builds its network and its classifier."""

from typing import Literal

import torch
from torch import nn

from robustbench_med.models.backbones import backbone_preprocessing, create_backbone
from robustbench_med.models.classifier import NetworkClassifier, Preprocessing
from robustbench_med.models.diffusion_classifier import DiffusionClassifier, DiffusionNetwork, Sampling
from robustbench_med.models.diffusion_head import DiffusionHead, HeadSpec
from robustbench_med.models.dual_stream import DualStreamEncoder, EncoderSpec
from robustbench_med.storage import Record


class _OnBackbone(Record):
    backbone: str
    input_size: int
    outputs: int

    def preprocessing(self) -> Preprocessing:
        return backbone_preprocessing(self.backbone, self.input_size)


class PlainArchitecture(_OnBackbone):
    """A timm backbone with a linear head."""

    kind: Literal["timm"] = "timm"

    def build(self, *, pretrained: bool = False) -> nn.Module:
        return create_backbone(
            self.backbone, self.input_size, pretrained=pretrained, num_classes=self.outputs
        )

    def classifier(
        self, network: nn.Module, preprocessing: Preprocessing, classes: list[str], sampling: Sampling
    ) -> NetworkClassifier:
        return NetworkClassifier(network, preprocessing, classes)


class DiffusionArchitecture(_OnBackbone):
    """A dual-stream encoder with a label-diffusion head."""

    kind: Literal["diffusion"] = "diffusion"
    encoder: EncoderSpec
    head: HeadSpec

    def build(self, *, pretrained: bool = False) -> DiffusionNetwork:
        with torch.random.fork_rng(devices=[]):  # the head starts the same whether or not weights are loaded
            encoder = DualStreamEncoder(
                self.backbone, self.input_size, self.outputs, self.encoder, pretrained
            )
        head = DiffusionHead(self.head, self.outputs, encoder.widths, self.encoder.patches)
        return DiffusionNetwork(encoder, head).eval()

    def classifier(
        self, network: nn.Module, preprocessing: Preprocessing, classes: list[str], sampling: Sampling
    ) -> NetworkClassifier:
        assert isinstance(network, DiffusionNetwork)
        return DiffusionClassifier(network, preprocessing, classes, sampling)


Architecture = PlainArchitecture | DiffusionArchitecture
