"""Builds the network and the classifier of each architecture that a checkpoint can describe."""

from functools import singledispatch

import torch
from torch import nn

from robustbench_med.models.backbones import backbone_preprocessing, create_backbone
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.diffusion_classifier import DiffusionClassifier, DiffusionNetwork
from robustbench_med.models.diffusion_head import DiffusionHead
from robustbench_med.models.dual_stream import DualStreamEncoder
from robustbench_med.records.architecture import (
    Architecture,
    DiffusionArchitecture,
    PlainArchitecture,
    Preprocessing,
)
from robustbench_med.records.inference import InferenceSettings, Sampling


@singledispatch
def create_classifier(
    architecture: Architecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: InferenceSettings | None = None,
    pretrained: bool = False,
) -> NetworkClassifier:
    """A classifier on a new network. Preprocessing is the backbone's own unless it is given."""
    raise NotImplementedError(type(architecture))


@create_classifier.register
def create_plain_classifier(
    architecture: PlainArchitecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: InferenceSettings | None = None,
    pretrained: bool = False,
) -> NetworkClassifier:
    backbone, size = architecture.backbone, architecture.input_size
    network: nn.Module = create_backbone(
        backbone, size, pretrained=pretrained, num_classes=architecture.outputs
    )
    return NetworkClassifier(network, preprocessing or backbone_preprocessing(backbone, size), classes)


@create_classifier.register
def create_diffusion_classifier(
    architecture: DiffusionArchitecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: Sampling | None = None,
    pretrained: bool = False,
) -> DiffusionClassifier:
    backbone, size, outputs = architecture.backbone, architecture.input_size, architecture.outputs
    with torch.random.fork_rng(devices=[]):  # the head starts the same whether or not weights are loaded
        encoder = DualStreamEncoder(backbone, size, outputs, architecture.encoder, pretrained)
    head = DiffusionHead(architecture.head, outputs, encoder.widths, architecture.encoder.patches)
    return DiffusionClassifier(
        DiffusionNetwork(encoder, head).eval(),
        preprocessing or backbone_preprocessing(backbone, size),
        classes,
        settings or Sampling(),
    )
