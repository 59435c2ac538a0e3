"""Builds the network and the classifier of each architecture that a checkpoint can describe."""

from typing import Any

import torch
from torch import nn

from robustbench_med.core.errors import InputError
from robustbench_med.core.references import Reference, users_code
from robustbench_med.formats.architecture import (
    Architecture,
    DiffusionArchitecture,
    HubArchitecture,
    PlainArchitecture,
    Preprocessing,
)
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.diffusion.classifier import DiffusionClassifier, DiffusionNetwork
from robustbench_med.models.diffusion.dual_stream import DualStreamEncoder
from robustbench_med.models.diffusion.head import DiffusionHead
from robustbench_med.models.foundation.classifier import create_hub_classifier
from robustbench_med.models.networks.backbones import (
    IMAGENET,
    backbone_preprocessing,
    create_backbone,
    create_users_backbone,
)
from robustbench_med.models.networks.last_layer import CosineLinear, last_layer
from robustbench_med.models.networks.segmenters import create_segmenter
from robustbench_med.options.inference import InferenceSettings, Sampling


def create_classifier(
    architecture: Architecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    settings: InferenceSettings | None = None,
    pretrained: bool = False,
    code: Reference | None = None,
) -> NetworkClassifier:
    """A classifier on a new network, in eval mode on the CPU.

    Args:
        architecture: what to build.
        classes: the names of its outputs.
        preprocessing: the backbone's own, unless it is given.
        settings: how it predicts; of the architecture's `inference_type`.
        pretrained: download the backbone's weights.
        code: builds a backbone of the user's own. It must come from the user, never from a stored file.
    """
    if isinstance(architecture, DiffusionArchitecture):
        assert settings is None or isinstance(settings, Sampling)
        return create_diffusion_classifier(
            architecture, classes, preprocessing=preprocessing, sampling=settings, pretrained=pretrained
        )
    if isinstance(architecture, HubArchitecture):
        classifier = create_hub_classifier(architecture, classes, preprocessing, pretrained)
    else:
        classifier = _plain_classifier(architecture, classes, preprocessing, pretrained, code)
    if architecture.cosine_scale:
        name, linear = last_layer(classifier.network, architecture.outputs)
        cosine = CosineLinear(linear.in_features, architecture.outputs, architecture.cosine_scale)
        classifier.network.set_submodule(name, cosine.eval())
    return classifier


def _plain_classifier(
    architecture: PlainArchitecture,
    classes: list[str],
    preprocessing: Preprocessing | None,
    pretrained: bool,
    code: Reference | None,
) -> NetworkClassifier:
    if code:
        network = create_users_backbone(code, architecture.outputs)[0]
        usual = _preprocessing_of(network, architecture.input_size)
        _check_gives_logits(network, code, architecture, channels=len(usual.mean))
    else:
        network = _built_in_network(architecture, pretrained)
        usual = backbone_preprocessing(architecture.backbone, architecture.input_size)
    return NetworkClassifier(network, preprocessing or usual, classes, any_layout=code is None)


def _built_in_network(architecture: PlainArchitecture, pretrained: bool) -> nn.Module:
    backbone, size, outputs = architecture.backbone, architecture.input_size, architecture.outputs
    if architecture.decoder:
        return create_segmenter(architecture.decoder, backbone, size, outputs, pretrained=pretrained)
    options: dict[str, Any] = {"drop_rate": architecture.dropout} if architecture.dropout else {}
    return create_backbone(backbone, size, pretrained=pretrained, num_classes=outputs, **options)


def _preprocessing_of(network: nn.Module, input_size: int) -> Preprocessing:
    """That of a user's network: ImageNet's, unless it states its own as timm's networks do."""
    stated = IMAGENET | getattr(network, "pretrained_cfg", {})
    return Preprocessing(input_size=input_size, mean=stated["mean"], std=stated["std"])


def _check_gives_logits(
    network: nn.Module, code: Reference, architecture: PlainArchitecture, channels: int
) -> None:
    """Try a user's network, and refuse it unless it gives logits of the architecture's shape."""
    size, outputs = architecture.input_size, architecture.outputs
    with torch.no_grad(), users_code(f"{code}, on {channels}×{size}×{size} images,"):
        logits = network(torch.zeros(2, channels, size, size))
    axes = ["N", str(outputs), "H", "W"] if architecture.decoder else ["N", str(outputs)]
    if not (
        isinstance(logits, torch.Tensor) and logits.shape[:2] == (2, outputs) and logits.ndim == len(axes)
    ):
        raise InputError(f"In eval mode, {code} must give one tensor of {'×'.join(axes)} logits.")
    if (logits > 0).all() and torch.allclose(logits.sum(1), torch.ones(())):
        raise InputError(f"{code} gives probabilities, but the losses take logits. Remove its softmax.")


def create_diffusion_classifier(
    architecture: DiffusionArchitecture,
    classes: list[str],
    *,
    preprocessing: Preprocessing | None = None,
    sampling: Sampling | None = None,
    pretrained: bool = False,
) -> DiffusionClassifier:
    """What `create_classifier` gives for a diffusion architecture."""
    backbone, size, outputs = architecture.backbone, architecture.input_size, architecture.outputs
    with torch.random.fork_rng(devices=[]):  # the head starts the same whether or not weights are loaded
        encoder = DualStreamEncoder(backbone, size, outputs, architecture.encoder, pretrained)
    head = DiffusionHead(architecture.head, outputs, encoder.widths, architecture.encoder.patches)
    return DiffusionClassifier(
        DiffusionNetwork(encoder, head).eval(),
        preprocessing or backbone_preprocessing(backbone, size),
        classes,
        sampling or Sampling(),
    )
