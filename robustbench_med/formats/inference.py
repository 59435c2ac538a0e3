"""The settings with which a model predicts. Each architecture says which kind it takes."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field

from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.storage import Record, validated

TIMESTEPS = 1000
DEFAULT_DRAWS = 36  # the cells of the paper's 6×6 map
_DEFAULT_STEPS = {"ddim": 10, "ddpm": TIMESTEPS}


class InferenceSettings(Record):
    """Those that any model may take. An architecture that has further ones subclasses this."""

    model_config = ConfigDict(strict=True)
    meant_for: ClassVar[str] = "any model"

    tta: Literal["flips"] | None = None
    mc_dropout: int | None = Field(default=None, ge=1, le=1000)  # passes
    adapt: Literal["batch-norm", "batch-norm+temperature"] | None = None

    @property
    def fits_temperature(self) -> bool:
        """Whether the adaptation to each condition ends with a temperature of its own."""
        return self.adapt == "batch-norm+temperature"

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        """The settings of this kind among a user's options. None stands for the default."""
        own = {key: value for key, value in options.items() if key in cls.model_fields and value is not None}
        return validated(cls, own, "inference")

    def record(self) -> dict[str, Any]:
        """The settings as a run stores them, with every default spelled out but for what is off."""
        return self.model_dump(exclude_none=True)

    def changes(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        return self.model_dump(exclude_defaults=True)

    def own_changes(self) -> dict[str, Any]:
        """Those of the changes that only this kind of model takes."""
        return {
            key: each for key, each in self.changes().items() if key not in InferenceSettings.model_fields
        }


class Sampling(InferenceSettings):
    """How a diffusion model draws labels, and how its draws become probabilities."""

    meant_for: ClassVar[str] = "diffusion models"

    readout: Literal["mean", "logit-mean", "single", "encoder"] = "mean"
    sampler: Literal["ddim", "ddpm"] = "ddim"
    draws: int = Field(default=DEFAULT_DRAWS, ge=1, le=10_000)
    steps: int | None = Field(default=None, ge=1, le=TIMESTEPS)

    @property
    def step_count(self) -> int:
        return self.steps or _DEFAULT_STEPS[self.sampler]

    def record(self) -> dict[str, Any]:
        return super().record() | {"steps": self.step_count}

    def changes(self) -> dict[str, Any]:
        changed = super().changes()
        if self.steps == _DEFAULT_STEPS[self.sampler]:
            del changed["steps"]
        return changed


_KINDS: tuple[type[InferenceSettings], ...] = (Sampling,)
INFERENCE_KEYS = tuple(key for kind in _KINDS for key in kind.model_fields)


def check_all_apply(options: Mapping[str, Any], taken: set[type[InferenceSettings]], why_not: str) -> None:
    """Refuse settings that none of the models takes, since they would silently do nothing."""
    for kind in _KINDS:
        if (changes := kind.among(options).own_changes()) and kind not in taken:
            raise InputError(f"{listing(changes)} is for {kind.meant_for}, and {why_not}.")
