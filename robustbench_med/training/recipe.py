"""The keys that every recipe has."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from robustbench_med.data.spec import MAX_SIZE, MIN_SIZE
from robustbench_med.errors import unknown
from robustbench_med.metrics import METRICS


def _known_metric(name: str) -> str:
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    return name


MetricName = Annotated[str, AfterValidator(_known_metric)]


class Recipe(BaseModel):
    """A method with further keys subclasses this."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    method: str
    backbone: str = "resnet18"
    pretrained: bool = True
    input_size: int | None = Field(default=None, ge=MIN_SIZE, le=MAX_SIZE)  # the protocol size if unset
    epochs: int = Field(default=20, ge=1)
    batch_size: int = Field(default=64, ge=2)
    learning_rate: float = Field(default=2e-3, gt=0)
    weight_decay: float = Field(default=1e-4, ge=0)
    warmup: float = Field(default=0.1, ge=0, lt=1)  # share of the steps
    flips: Literal["both", "horizontal", "none"] = "both"
    rotation: float = Field(default=10.0, ge=0, le=180)  # degrees either way
    select: MetricName | None = None  # on validation, it picks the epoch; kappa or QWK if unset

    def sources(self) -> list[str]:
        """Digests of the files that the recipe names, so that a changed file makes it another training."""
        return []
