"""Grad-CAM (Selvaraju et al., ICCV 2017) for every method."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.core.errors import InputError
from robustbench_med.models.backbones import as_map
from robustbench_med.models.classifier import NetworkClassifier

_SMALLEST_MAP = 4  # cells a side; 2×2 cannot point at anything


class Maps(NamedTuple):
    values: Tensor  # N×H×W at the images' size, not negative, not normalised
    layer: str


def grad_cam(classifier: NetworkClassifier, images: Tensor, classes: Tensor) -> Maps:
    """Maps for one class per image, at the backbone's deepest stage that has 4×4 cells and a gradient."""
    backbone = classifier.backbone
    stages: dict[str, Tensor] = {}

    def keep(name: str, _: nn.Module, __: object, output: Tensor) -> Tensor:
        stages[name] = output
        return output.clone()  # the next layer may work in place

    names = [entry["module"] for entry in getattr(backbone, "feature_info", [])]
    hooks = [
        module.register_forward_hook(partial(keep, name))
        for name, module in backbone.named_modules()
        if name in names
    ]
    try:
        with torch.enable_grad():
            score = classifier.network(classifier.inputs(images)).gather(1, classes[:, None]).sum()
    finally:
        for hook in hooks:
            hook.remove()
    maps = {name: as_map(output.detach(), backbone) for name, output in stages.items()}
    deepest_first = list(reversed(maps))
    for name in sorted(deepest_first, key=lambda name: -min(maps[name].shape[-1], _SMALLEST_MAP)):
        (gradient,) = torch.autograd.grad(score, stages[name], retain_graph=True)
        weights = as_map(gradient, backbone).mean((2, 3), keepdim=True)
        if weights.any():  # a ViT's last patch tokens reach no output
            coarse = (weights * maps[name]).sum(1, keepdim=True).relu()
            return Maps(functional.interpolate(coarse, images.shape[2:], mode="bilinear")[:, 0], name)
    raise InputError(f"{type(backbone).__name__} has no feature map with a gradient, so it has no Grad-CAM.")
