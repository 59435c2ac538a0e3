"""Brings a calibration file up to date."""

from typing import Any


def migrated_calibration_file(file: dict[str, Any]) -> dict[str, Any]:
    """A calibration file's parsed JSON, as it would be written today.

    Format 1 knew an ONNX model by its graph alone, whatever weights lay in other files beside it. It
    knew a user's code by a digest that cannot be computed again.
    """
    return file | {"covers_all_files": False} if file["format_version"] == 1 else file
