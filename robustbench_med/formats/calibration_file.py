"""A calibration on its own, as the small JSON file that goes with a model."""

import base64
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import Record, atomic_write, parse_record
from robustbench_med.formats.calibration import Calibration
from robustbench_med.formats.migrations.calibration_file import migrated_calibration_file

FORMAT_VERSION = 2


class CalibrationFile(Record):
    """What `calibrate` writes for a model that it cannot write a checkpoint of."""

    format_version: int = FORMAT_VERSION
    temperature: float | None  # what to divide the logits by, if that is the method
    classes: tuple[str, ...]  # the order of the calibration's numbers
    calibration: Calibration
    model: str
    fingerprint: str  # see `ModelRecord`
    covers_all_files: bool = True  # the fingerprint includes users' code, and weights beside an ONNX graph
    fit: str  # see `DataRecord`
    image_hashes: str  # of the images that it was fitted on, to catch leaks: 8 bytes each, in Base64

    @model_validator(mode="before")
    @classmethod
    def _up_to_date(cls, fields: Any) -> Any:
        is_from_a_file = isinstance(fields, dict) and "format_version" in fields
        return migrated_calibration_file(fields) if is_from_a_file else fields

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        self.fitted_on()
        if not math.isclose(self.temperature or 0, self.calibration.temperature or 0):
            raise ValueError("the temperature is not that of the calibration")
        return self

    @staticmethod
    def encode(hashes: NDArray[np.uint64]) -> str:
        return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()

    def fitted_on(self) -> NDArray[np.uint64]:
        return np.frombuffer(base64.b64decode(self.image_hashes), "<u8")

    @classmethod
    def load(cls, path: Path) -> "CalibrationFile":
        if not path.is_file():
            raise InputError(f"{path} is not a file. Make a calibration with: robustmed calibrate")
        return parse_record(cls, path.read_bytes(), FORMAT_VERSION, path)

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(self.model_dump_json(indent=2).encode())
