"""The state of an unfinished training, kept beside the checkpoint so that it can resume."""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robustbench_med.core.errors import DamagedError, InputError
from robustbench_med.core.storage import atomic_write
from robustbench_med.formats.header import Epoch


@dataclass
class State:
    """How far a training has come. Every random draw follows from the seed and the step, so none is kept."""

    job: str  # a digest of the recipe, seed and data
    stage: int = 0
    step: int = 0  # done in this stage
    epoch_loss: float = 0.0  # summed over the current epoch's steps
    epoch_seconds: float = 0.0
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    modules: dict[str, Any] = field(default_factory=dict)
    optimiser: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        plain = vars(self) | {"history": [epoch.model_dump() for epoch in self.history]}
        content = io.BytesIO()
        torch.save(plain, content)  # not to the file: torch would hide a full disk behind another error
        with atomic_write(path) as file:
            file.write(content.getbuffer())

    @classmethod
    def resume(cls, path: Path, job: str) -> "State":
        """The saved state of `job`, or a fresh one if there is no file."""
        if not path.exists():
            return cls(job)
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not check the sums that it writes
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = cls(**torch.load(path, map_location="cpu", weights_only=True))
            state.history = [Epoch.model_validate(epoch) for epoch in state.history]
        except Exception as error:  # unpickling junk can raise anything
            raise DamagedError(f"{path} is damaged. Start again with --overwrite.") from error
        if state.job != job:
            raise InputError(
                f"{path} is an unfinished training with another recipe, seed or data. "
                "Repeat its command to finish it, choose another --out, or discard it with --overwrite."
            )
        return state
