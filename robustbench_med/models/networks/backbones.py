"""Backbones, timm's and users' own: their names, weights and feature maps."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_med.core.errors import InputError, first_line, unknown
from robustbench_med.core.references import Reference, users_code
from robustbench_med.formats.architecture import Preprocessing
from robustbench_med.models.foundation.files import is_hub_model

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def backbone_config(name: str) -> Any:
    """timm's settings for a backbone. An unknown name is an error."""
    import timm  # here, because it takes as long to load as torch

    if is_hub_model(name):
        raise InputError(
            f"This method reads a backbone's feature maps, so it takes timm's names, and not {name}."
        )
    if not timm.is_model(name):
        raise unknown("backbone", name, timm.list_models(), "`timm.list_models()` gives the names.")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        raise unknown("backbone", name, timm.list_pretrained(f"{name.partition('.')[0]}.*")) from None


def backbone_preprocessing(name: str, input_size: int) -> Preprocessing:
    """The normalisation that timm gives for a backbone, at this input size."""
    config = backbone_config(name)
    return Preprocessing(input_size=input_size, mean=config.mean, std=config.std)


def create_backbone(
    name: str, input_size: int, *, pretrained: bool, channels: int = 3, **options: Any
) -> nn.Module:
    """A timm model in eval mode, tried at `input_size` before any weights are downloaded.

    Args:
        name: timm's.
        input_size: the side of its square inputs, in pixels.
        pretrained: download its weights.
        channels: of its inputs.
        **options: for `timm.create_model`, such as `num_classes`.
    """
    import timm

    config = backbone_config(name)
    if channels != 3:
        options["in_chans"] = channels
    if config.fixed_input_size:
        options["img_size"] = input_size
    try:
        network: nn.Module = timm.create_model(name, **options)
        with torch.no_grad():
            network.eval()(torch.zeros(1, channels, input_size, input_size))
    except (RuntimeError, AssertionError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The backbone {name} does not run at {input_size} px ({error}). "
            f"Try another, or --input-size {config.input_size[-1]}."
        ) from error
    if not pretrained:
        return network
    try:
        network = timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise InputError(
            f"Could not get pretrained weights for {name} ({first_line(error)}). "
            "Check the connection to huggingface.co, or train without them: --set pretrained=false."
        ) from error
    return network.eval()


def create_users_backbone(reference: Reference, outputs: int) -> tuple[nn.Module, str]:
    """The network that a user's class or function builds for so many classes, and the digest of its code."""
    build, code = reference.load()
    if isinstance(build, nn.Module) or not callable(build):
        raise InputError(f"{reference} must be a class or function that takes the number of classes.")
    with users_code(f"{reference}({outputs})"):
        network = build(outputs)
    if not isinstance(network, nn.Module):
        raise InputError(f"{reference} must give an nn.Module, not {type(network).__name__}.")
    return network.eval(), code


def as_map(features: Tensor, backbone: nn.Module) -> Tensor:
    """A backbone's features as N×C×H×W, whether it gives that, N×H×W×C or tokens.

    Example:
        >>> as_map(torch.zeros(2, 17, 8), nn.Identity()).shape  # a class token and 4×4 patches
        torch.Size([2, 8, 4, 4])
    """
    if features.ndim == 3:
        side = math.isqrt(features.shape[1] - getattr(backbone, "num_prefix_tokens", 0))
        return features[:, -side * side :].mT.reshape(len(features), -1, side, side)
    return features.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "") == "NHWC" else features
