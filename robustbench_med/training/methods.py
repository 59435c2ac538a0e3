"""The registry of methods. A method gives the loop a network and a loss."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from robustbench_med.models.networks import Architecture
from robustbench_med.training.recipe import Recipe


class Method(nn.Module):
    """`forward(inputs, labels)` is the loss. All parameters are trained; only `network` is saved."""

    recipe_type: ClassVar[type[Recipe]] = Recipe

    def __init__(self, recipe: Recipe, input_size: int, classes: int) -> None:
        super().__init__()
        self.architecture = Architecture(backbone=recipe.backbone, input_size=input_size, outputs=classes)
        self.network = self.architecture.build(pretrained=recipe.pretrained)


class Baseline(Method):
    """A timm backbone trained with cross-entropy."""

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(inputs), labels)


METHODS: dict[str, type[Method]] = {"baseline": Baseline}
