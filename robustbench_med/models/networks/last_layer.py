"""A network's last layer: finding it, reading the features that enter it, and LDAM's form of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.core.errors import InputError


class CosineLinear(nn.Linear):
    """Scores each class by the cosine between the features and its weights, times `scale`."""

    def __init__(self, in_features: int, out_features: int, scale: float) -> None:
        super().__init__(in_features, out_features, bias=False)
        self.scale = scale

    def forward(self, features: Tensor) -> Tensor:
        cosines = functional.linear(
            functional.normalize(features, dim=-1), functional.normalize(self.weight, dim=-1)
        )
        return self.scale * cosines


def last_layer(network: nn.Module, outputs: int) -> tuple[str, nn.Linear]:
    """The name of the linear layer that gives the logits, and that layer."""
    found = [
        (name, layer)
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and layer.out_features == outputs
    ]
    if len(found) != 1:
        raise InputError(
            f"This method needs a backbone with exactly one linear layer of {outputs} outputs, and "
            f"{type(network).__name__} has {len(found)}. Try: --backbone resnet18"
        )
    return found[0]


@contextmanager
def features_entering(layer: nn.Module, *, detach: bool = False) -> Iterator[list[Tensor]]:
    """Collect the layer's inputs. With `detach`, no gradient of its outputs reaches the layers before it."""
    features: list[Tensor] = []

    def keep(_: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        features.append(inputs[0].flatten(1) if isinstance(layer, nn.Linear) else inputs[0])
        return (inputs[0].detach(),) if detach else inputs

    with layer.register_forward_pre_hook(keep):
        yield features
