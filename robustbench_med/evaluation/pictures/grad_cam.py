"""Grad-CAM (Selvaraju et al., ICCV 2017) for any network that has gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from robustbench_med.compute.devices import full_float32
from robustbench_med.core.errors import InputError
from robustbench_med.models.classifier import OnNetwork
from robustbench_med.models.networks.backbones import as_map

_SMALLEST_MAP = 4  # cells a side; 2×2 cannot point at anything
_MOST_PREFIX_TOKENS = 8  # a ViT's class token, and its registers


class Maps(NamedTuple):
    values: Tensor  # N×H×W at the images' size, not negative, not normalised
    layer: str


class _Features(NamedTuple):
    """A tensor inside the network, and how to read it, or its gradient, as N×C×H×W."""

    name: str
    values: Tensor
    as_map: Callable[[Tensor], Tensor]


@full_float32()
def grad_cam(classifier: OnNetwork, images: Tensor, classes: Tensor) -> Maps:
    """Maps for one class per image, at the backbone's deepest stage that has 4×4 cells and a gradient."""
    backbone = classifier.backbone
    if (most := classifier.batch_sizes[-1]) < len(images):
        parts = [
            grad_cam(classifier, *each) for each in zip(images.split(most), classes.split(most), strict=True)
        ]
        return Maps(torch.cat([each.values for each in parts]), parts[0].layer)
    watch = _stages(backbone) if getattr(backbone, "feature_info", None) else _Operations().watching()
    with watch as found, torch.enable_grad():
        score = classifier.scores(images).gather(1, classes[:, None]).sum()
    usable = [each for each in reversed(found) if each.values.requires_grad and score.requires_grad]
    for each in sorted(usable, key=lambda each: -min(each.as_map(each.values).shape[-1], _SMALLEST_MAP)):
        gradient = torch.autograd.grad(score, each.values, retain_graph=True, allow_unused=True)[0]
        if gradient is None or not (weights := each.as_map(gradient).mean((2, 3), keepdim=True)).any():
            continue  # a ViT's last patch tokens reach no output
        coarse = (weights * each.as_map(each.values.detach())).sum(1, keepdim=True).relu().float()
        maps = functional.interpolate(coarse[: len(images)], images.shape[2:], mode="bilinear")
        return Maps(maps[:, 0], each.name)
    raise InputError(f"{type(backbone).__name__} has no feature map with a gradient, so it has no Grad-CAM.")


@contextmanager
def _stages(backbone: nn.Module) -> Iterator[list[_Features]]:
    """Collect the outputs of the stages that a timm backbone declares."""
    found: list[_Features] = []

    def keep(name: str, _: nn.Module, __: object, output: Tensor) -> Tensor:
        found.append(_Features(name, output, partial(as_map, backbone=backbone)))
        return output.clone()  # the next layer may work in place

    names = [entry["module"] for entry in getattr(backbone, "feature_info", [])]
    with ExitStack() as hooks:
        for name, module in backbone.named_modules():
            if name in names:
                hooks.enter_context(module.register_forward_hook(partial(keep, name)))
        yield found


class _Operations(TorchDispatchMode):
    """Finds the feature maps of a network that declares none, or that is a graph, by what it computes.

    They are the tensors that have a convolution's shape and, in a transformer, the normalised tokens of
    its patches.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: list[_Features] = []
        self.shapes: list[torch.Size] = []  # of the convolutions' outputs

    @contextmanager
    def watching(self) -> Iterator[list[_Features]]:
        with self:
            yield self.found

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        output = result[0] if isinstance(result, tuple) else result
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            return result
        name = func.overloadpacket.__name__.strip("_").removeprefix("native_")
        if "convolution" in name and output.ndim == 4:
            self.shapes.append(output.shape)
        if not self.shapes:
            return result
        count, _, height, width = self.shapes[-1]
        if (
            output.ndim == 4
            and any(output.shape[2:] == each[2:] for each in self.shapes)
            and len(output) == count
        ):
            label = f"the last {name} of {'×'.join(map(str, output.shape[1:]))}"
            self.found.append(_Features(label, output, lambda each: each))
        elif (
            "layer_norm" in name
            and output.ndim == 3
            and 0 <= output.shape[1] - height * width <= _MOST_PREFIX_TOKENS
        ):
            label = f"the last {name} of {height}×{width} patches that reaches the output"
            self.found.append(_Features(label, output, partial(_patches, height, width)))
        return result


def _patches(height: int, width: int, tokens: Tensor) -> Tensor:
    return tokens[:, -height * width :].mT.reshape(len(tokens), -1, height, width)
