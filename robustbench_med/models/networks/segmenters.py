"""Networks with logits for each pixel: a decoder of segmentation-models-pytorch on a timm encoder."""

from typing import Any

import torch
from torch import nn

from robustbench_med.core.errors import InputError, first_line
from robustbench_med.models.networks.backbones import backbone_config

_DECODERS = {"unet": "Unet", "unet++": "UnetPlusPlus", "deeplabv3+": "DeepLabV3Plus"}


def create_segmenter(
    decoder: str, backbone: str, input_size: int, classes: int, *, pretrained: bool
) -> nn.Module:
    """A network in eval mode, tried at `input_size` before any weights are downloaded."""
    import segmentation_models_pytorch as smp  # here, because it loads timm

    options: dict[str, Any] = {"img_size": input_size} if backbone_config(backbone).fixed_input_size else {}
    options |= {"encoder_name": f"tu-{backbone}", "classes": classes}
    build = getattr(smp, _DECODERS[decoder])
    try:
        network: nn.Module = build(encoder_weights=None, **options).eval()
        with torch.no_grad():
            network(torch.zeros(1, 3, input_size, input_size))
    except (RuntimeError, AssertionError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(
            f"{decoder} does not run on {backbone} at {input_size} px ({first_line(error)}). "
            "Try another --backbone, or a multiple of 32 as --input-size."
        ) from error
    try:
        return build(encoder_weights=True, **options).eval() if pretrained else network
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise InputError(
            f"Could not get pretrained weights for {backbone} ({first_line(error)}). "
            "Check the connection to huggingface.co, or train without them: --set pretrained=false."
        ) from error
