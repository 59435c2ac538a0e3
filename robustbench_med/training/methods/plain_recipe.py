"""The recipe of the methods that train a plain network: its loss, and what goes with any loss."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.references import Reference
from robustbench_med.data.dataset import Dataset
from robustbench_med.formats.architecture import Decoder, PlainArchitecture
from robustbench_med.tasks import Task
from robustbench_med.training.losses import DEFAULT_LOSS, LOSSES, MASK_LOSSES
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.users_loss import check_loss


def _known_loss(name: str) -> str:
    if name not in (*LOSSES, *MASK_LOSSES) and not Reference.parse(name):
        raise unknown("loss", name, [*LOSSES, *MASK_LOSSES, "FILE.py:NAME"])
    return name


class PlainRecipe(Recipe):
    """How a network from images to logits is trained."""

    code_keys: ClassVar[tuple[str, ...]] = ("backbone", "loss")
    unrecorded_defaults: ClassVar[tuple[str, ...]] = (
        *Recipe.unrecorded_defaults,
        *("loss", "loss_options", "class_weights", "mixup", "dropout", "decoder"),
    )

    loss: Annotated[str, AfterValidator(_known_loss)] | None = None  # the task's usual one if unset
    decoder: Decoder = "unet"  # of a segmenter
    loss_options: dict[str, Any] = Field(default={})  # the keywords of a user's own loss
    class_weights: bool = False  # inverse to the classes' frequencies
    mixup: float = Field(default=0.0, ge=0)  # the parameter of its Beta distribution; 0 is off
    dropout: float = Field(default=0.0, ge=0, lt=1)  # before the last layer
    focal_gamma: float = Field(default=2.0, ge=0)
    label_smoothing: float = Field(default=0.05, ge=0, lt=1)
    entropy_weight: float = Field(default=0.1, ge=0)
    adjustment_tau: float = Field(default=1.0, ge=0)
    ldam_margin: float = Field(default=0.5, ge=0)  # of the rarest class
    ldam_scale: float = Field(default=30.0, gt=0)
    ohem_share: float = Field(default=0.5, gt=0, le=1)  # of a batch

    @model_validator(mode="after")
    def _parts_go_together(self) -> Self:
        if self.class_weights and Reference.parse(self.loss):
            raise ValueError("class_weights is for built-in losses. Your own can ask for class_counts")
        if self.dropout and Reference.parse(self.backbone):
            raise ValueError("dropout is for timm's backbones. Put it into your own network")
        return self

    def idle_keys(self) -> dict[str, str]:
        idle = {
            key: f'loss = "{name}"' for name, loss in LOSSES.items() if name != self.loss for key in loss.keys
        }
        return (
            super().idle_keys()
            | idle
            | ({"loss_options": "a loss of your own"} if not Reference.parse(self.loss) else {})
        )

    def check_code(self) -> None:
        super().check_code()
        if reference := Reference.parse(self.loss):
            check_loss(reference, reference.load().value, self.loss_options)
        if (reference := Reference.parse(self.backbone)) and not callable(reference.load().value):
            raise InputError(f"{reference} must be a class or function that takes the number of classes.")

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if self.class_weights:
            task.check_one_label("class_weights")
        if self.loss in LOSSES.keys() - {DEFAULT_LOSS}:
            task.check_one_label(f"The loss {self.loss}")
        if not task.dense and (self.decoder != "unet" or self.loss in MASK_LOSSES.keys() - LOSSES.keys()):
            raise InputError("A decoder and a Dice loss are for masks. Pass: --task segmentation")
        if task.dense and self.dropout:
            raise InputError("The built-in segmenters have no dropout. Leave that key out.")

    def architecture(self, data: Dataset) -> PlainArchitecture:
        own = Reference.parse(self.backbone)
        return PlainArchitecture(
            kind="own" if own else "timm",
            backbone=own.short if own else self.backbone,
            input_size=self.input_size or data.size,
            outputs=len(data.classes),
            dropout=self.dropout,
            decoder=("own" if own else self.decoder) if data.task.dense else None,
            cosine_scale=self.ldam_scale if self.loss == "ldam" else None,
        )
