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
    """Where a network looked in N images, and the layer that shows it."""

    values: Tensor  # N×H×W at the images' size, not negative, not normalised
    layer: str


class _Features(NamedTuple):
    """A tensor inside the network, and how to read it, or its gradient, as N×C×H×W."""

    name: str
    values: Tensor
    as_map: Callable[[Tensor], Tensor]


@full_float32()
def grad_cam(classifier: OnNetwork, images: Tensor, classes: Tensor) -> Maps:
    """The Grad-CAM map of one class for each image.

    A feature map's channels are weighted by the mean gradient of the class's score, summed, and cut off at 0.
    The feature map is that of the backbone's deepest stage that has at least 4×4 cells and a gradient.

    Args:
        classifier: a model whose `scores` can be differentiated.
        images: uint8, N×C×H×W.
        classes: N indices of the classes to explain.
    """
    backbone, largest_batch = classifier.backbone, classifier.batch_sizes[-1]
    if len(images) > largest_batch:
        batches = zip(images.split(largest_batch), classes.split(largest_batch), strict=True)
        parts = [grad_cam(classifier, *batch) for batch in batches]
        return Maps(torch.cat([part.values for part in parts]), parts[0].layer)

    watch = _stages(backbone) if getattr(backbone, "feature_info", None) else _Operations().watching()
    with watch as found, torch.enable_grad():
        score = classifier.scores(images).gather(1, classes[:, None]).sum()
    candidates = [
        features for features in reversed(found) if features.values.requires_grad and score.requires_grad
    ]
    # The sort is stable, so the deepest stays first among those that are large enough.
    candidates.sort(key=lambda features: -min(features.as_map(features.values).shape[-1], _SMALLEST_MAP))
    for features in candidates:
        gradient = torch.autograd.grad(score, features.values, retain_graph=True, allow_unused=True)[0]
        if gradient is None:
            continue
        channel_weights = features.as_map(gradient).mean((2, 3), keepdim=True)
        if not channel_weights.any():
            continue  # a ViT's last patch tokens reach no output
        coarse = (channel_weights * features.as_map(features.values.detach())).sum(1, keepdim=True).relu()
        coarse = classifier.upright(coarse)
        maps = functional.interpolate(coarse[: len(images)].float(), images.shape[2:], mode="bilinear")
        return Maps(maps[:, 0], features.name)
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
        has_a_convolutions_size = any(output.shape[2:] == shape[2:] for shape in self.shapes)
        if output.ndim == 4 and len(output) == count and has_a_convolutions_size:
            label = f"the last {name} of {'×'.join(map(str, output.shape[1:]))}"
            self.found.append(_Features(label, output, lambda values: values))
        elif (
            "layer_norm" in name
            and output.ndim == 3
            and 0 <= output.shape[1] - height * width <= _MOST_PREFIX_TOKENS
        ):
            label = f"the last {name} of {height}×{width} patches that reaches the output"
            self.found.append(_Features(label, output, partial(_patches, height, width)))
        return result


def _patches(height: int, width: int, tokens: Tensor) -> Tensor:
    """The last height×width of N×tokens×C as an N×C×height×width map."""
    return tokens[:, -height * width :].mT.reshape(len(tokens), -1, height, width)
