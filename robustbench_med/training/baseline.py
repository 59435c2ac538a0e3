"""The methods that train a plain backbone: the baseline, and BGDB."""

from pydantic import Field
from torch import Tensor, nn

from robustbench_med.data.dataset import Dataset
from robustbench_med.models.classifier import NetworkClassifier
from robustbench_med.models.networks import create_classifier
from robustbench_med.records.architecture import PlainArchitecture
from robustbench_med.training.bgdb import BGDBLoss
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.stage import Method, Stage


class _LossOnLogits(Stage):
    def __init__(self, classifier: NetworkClassifier, recipe: Recipe, loss: nn.Module) -> None:
        super().__init__(classifier, recipe)
        self.network, self.loss = classifier.network, loss

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.loss(self.network(inputs), labels)
        return loss


class Baseline(Method):
    """A timm backbone trained with cross-entropy."""

    def __init__(self, recipe: Recipe, data: Dataset) -> None:
        self.architecture = PlainArchitecture(
            backbone=recipe.backbone, input_size=recipe.input_size or data.size, outputs=len(data.classes)
        )
        self.classifier = create_classifier(
            self.architecture, list(data.classes), pretrained=recipe.pretrained
        )
        self.classifier.task = data.task
        self.stages = [_LossOnLogits(self.classifier, recipe, self.loss(recipe))]

    def loss(self, recipe: Recipe) -> nn.Module:
        return self.classifier.task.loss()


class BgdbRecipe(Recipe):
    vlb_weight: float = Field(default=1e-3, ge=0)  # λ₁
    hybrid_weight: float = Field(default=1.0, ge=0)  # λ₂
    mu_weight: float = Field(default=1.0, ge=0)  # λ₃, for L_μ
    sigma_weight: float = Field(default=1.0, ge=0)  # λ₃, for L_σ


class Bgdb(Baseline):
    """The baseline's network, trained with the Bernoulli-Gaussian decision block (Sun et al., AAAI 2025)."""

    recipe_type = BgdbRecipe

    def loss(self, recipe: Recipe) -> nn.Module:
        weights = recipe.model_dump(include=set(BgdbRecipe.model_fields) - set(Recipe.model_fields))
        return BGDBLoss(self.architecture.outputs, ignore_index=None, **weights)
