"""A checkpoint's header: how the model was trained, and all that inference needs beside the weights."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from robustbench_med.core.code_digests import is_checkable
from robustbench_med.core.errors import listing
from robustbench_med.core.storage import Record, digest
from robustbench_med.data.spec import DataRecord
from robustbench_med.formats.architecture import Architecture, HubArchitecture, Preprocessing
from robustbench_med.formats.calibration import Calibration
from robustbench_med.options.data import DEFAULT_FIT
from robustbench_med.tasks import DEFAULT_TASK

FORMAT_VERSION = 2


class Epoch(Record):
    """One epoch of a training. Its further keys are the validation metrics, as `val_<metric>`."""

    model_config = ConfigDict(extra="allow")

    stage: str
    epoch: int  # from 1
    loss: float
    seconds: float
    precision: str | None = None
    ranks: int | None = None

    @property
    def validation(self) -> dict[str, float | None]:
        """The validation metrics by name."""
        further = self.model_extra or {}
        return {key.removeprefix("val_"): value for key, value in further.items() if key.startswith("val_")}


class EncoderRecord(Record):
    """Which encoder a model holds, if it has one that others can share."""

    digest: str  # equal for checkpoints that hold the same one
    taken_from: str | None  # the file name of the encoder's source, given as --encoder
    taken_digest: str | None = None  # of the source's encoder, which differs from `digest` after fine-tuning
    recipe: dict[str, Any]  # the keys that only its training used
    val_accuracy: float  # of its global prior


class UsersCode(Record):
    """A loss or a backbone of the user's own."""

    reference: str  # FILE.py:NAME
    digest: str

    def as_recorded(self, recorded: "UsersCode | None") -> "UsersCode":
        """This code under a checkpoint's digest if that cannot be checked, so that its results stay valid."""
        if recorded is None or is_checkable(recorded.digest):
            return self
        return self.model_copy(update={"digest": recorded.digest})


class Header(Record):
    """The checkpoint's metadata."""

    format_version: int = FORMAT_VERSION
    task: str = DEFAULT_TASK.name
    method: str
    recipe: dict[str, Any]
    job: str  # a digest of the recipe, seed and data, by which a repeated command knows its checkpoint
    seed: int
    architecture: Architecture
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    ordinal: bool
    data: DataRecord
    epoch: int  # of the last stage, whose weights these are; from 1
    history: list[Epoch]
    encoder: EncoderRecord | None = None
    inverse_penalty: float | None = None  # of a probe: scikit-learn's C, as chosen on validation
    augmented_with: tuple[str, ...] = ()  # the corruptions that any of its weights were trained on
    code: dict[str, UsersCode] = {}  # noqa: RUF012 - by the recipe key that names it
    calibration: Calibration | None = None
    versions: dict[str, str]

    def with_paths(self, change: Callable[[str, str], str]) -> "Header":
        """The header with `change` applied to the paths of its data, code and backbone. It gets digests too.

        Of an encoder's source, which is known by its weights, only the file's name is kept.
        """
        code = {
            key: named.model_copy(update={"reference": change(named.reference, named.digest)})
            for key, named in self.code.items()
        }
        recipe = dict(self.recipe)
        if recipe.get("encoder"):
            recipe["encoder"] = Path(recipe["encoder"]).name
        changed = {"data": self.data.with_paths(change), "code": code, "recipe": recipe}
        if isinstance(self.architecture, HubArchitecture):
            source = change(self.architecture.source, self.architecture.frozen_digest or self.job)
            changed["architecture"] = self.architecture.model_copy(update={"source": source})
        return self.model_copy(update=changed)

    @property
    def is_probe(self) -> bool:
        """Whether the model is a head on a frozen encoder, which the checkpoint names and does not hold."""
        return isinstance(self.architecture, HubArchitecture) and bool(self.architecture.frozen_digest)

    @property
    def source_encoder_digest(self) -> str | None:
        """The digest of the encoder that the training started from, if it had a source."""
        return self.encoder.taken_digest if self.encoder else None

    @property
    def initial_encoder_digest(self) -> str | None:
        """The digest of the encoder as it was before any fine-tuning."""
        return self.source_encoder_digest or (self.encoder.digest if self.encoder else None)

    @property
    def calibrated_by_recipe(self) -> bool:
        """Whether a robust recipe calibrated the model as the last step of its training."""
        return bool(self.recipe.get("robust_calibration", "none") != "none")

    def seen_corruptions(self) -> list[str]:
        """The corruptions that the model met in training or calibration."""
        return sorted({*self.augmented_with, *(self.calibration.corruptions if self.calibration else ())})

    def settings(self, inference: Mapping[str, Any]) -> dict[str, Any]:
        """All that makes the model what it is under these inference settings, but for its seed."""
        settings = self.recipe | dict(inference) | self.architecture.settings()
        settings.pop("encoder", None)  # a path, which may differ from seed to seed
        if self.encoder:
            settings |= self.encoder.recipe
        settings |= {f"{key}_code": named.digest[:8] for key, named in self.code.items()}
        if self.data.fit != DEFAULT_FIT:
            settings["fit"] = self.data.fit
        settings["calibration"] = self._calibration_in_words()
        settings["training_data"] = digest(self.data.fingerprint, self.data.split_digest)[:8]
        return settings

    def _calibration_in_words(self) -> str:
        if not self.calibration:
            return "none"
        corrupted = [condition.key for condition in self.calibration.fitted_on if not condition.is_clean]
        return self.calibration.method + (f" on {listing(corrupted, 100)}" if corrupted else "")
