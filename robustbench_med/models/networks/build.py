"""Builds the network and the classifier of each architecture that a checkpoint can describe."""

from functools import singledispatch
from typing import Any

import torch
from torch import nn

from robustbench_med.core.errors import InputError
from robustbench_med.core.references import Reference, users_code
from robustbench_med.formats.architecture import (
    Architecture,
    DiffusionArchitecture,
    PlainArchitecture,
    Preprocessing,
)
from robustbench_med.formats.inference import InferenceSettings, Sampling
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.diffusion.classifier import DiffusionClassifier, DiffusionNetwork
from robustbench_med.models.diffusion.dual_stream import DualStreamEncoder
from robustbench_med.models.diffusion.head import DiffusionHead
from robustbench_med.models.networks.backbones import (
    IMAGENET,
    backbone_preprocessing,
    create_backbone,
    create_users_backbone,
)
from robustbench_med.models.networks.last_layer import CosineLinear, last_layer
from robustbench_med.models.networks.segmenters import create_segmenter


@singledispatch
def create_classifier(
    architecture: Architecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: InferenceSettings | None = None,
    pretrained: bool = False,
    code: Reference | None = None,
) -> NetworkClassifier:
    """A classifier on a new network. Preprocessing is the backbone's own unless it is given.

    `code` builds a backbone of the user's own. It must come from the user, never from a stored file.
    """
    raise NotImplementedError(type(architecture))


@create_classifier.register
def create_plain_classifier(
    architecture: PlainArchitecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: InferenceSettings | None = None,
    pretrained: bool = False,
    code: Reference | None = None,
) -> NetworkClassifier:
    backbone, size, outputs = architecture.backbone, architecture.input_size, architecture.outputs
    if code:
        network = _tried(
            create_users_backbone(code, outputs)[0], code, size, outputs, dense=bool(architecture.decoder)
        )
        stated = IMAGENET | getattr(network, "pretrained_cfg", {})
        preprocessing = preprocessing or Preprocessing(
            input_size=size, mean=stated["mean"], std=stated["std"]
        )
    elif architecture.decoder:
        network = create_segmenter(architecture.decoder, backbone, size, outputs, pretrained=pretrained)
    else:
        options: dict[str, Any] = {"drop_rate": architecture.dropout} if architecture.dropout else {}
        network = create_backbone(backbone, size, pretrained=pretrained, num_classes=outputs, **options)
    if architecture.cosine_scale:
        name, layer = last_layer(network, outputs)
        network.set_submodule(
            name, CosineLinear(layer.in_features, outputs, architecture.cosine_scale).eval()
        )
    preprocessing = preprocessing or backbone_preprocessing(backbone, size)
    return NetworkClassifier(network, preprocessing, classes, any_layout=code is None)


def _tried(network: nn.Module, code: Reference, size: int, outputs: int, *, dense: bool) -> nn.Module:
    """A user's network, once it has given logits."""
    channels = len(getattr(network, "pretrained_cfg", {}).get("mean", IMAGENET["mean"]))
    with torch.no_grad(), users_code(f"{code}, on {channels}×{size}×{size} images,"):
        logits = network(torch.zeros(2, channels, size, size))
    if not (
        isinstance(logits, torch.Tensor) and logits.shape[:2] == (2, outputs) and logits.ndim == 2 + 2 * dense
    ):
        raise InputError(
            f"In eval mode, {code} must give one tensor of N×{outputs}{'×H×W' if dense else ''} logits."
        )
    if (logits > 0).all() and torch.allclose(logits.sum(1), torch.ones(())):
        raise InputError(f"{code} gives probabilities, but the losses take logits. Remove its softmax.")
    return network


@create_classifier.register
def create_diffusion_classifier(
    architecture: DiffusionArchitecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: Sampling | None = None,
    pretrained: bool = False,
    code: Reference | None = None,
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
