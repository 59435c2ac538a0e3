"""Accuracy and calibration of medical image classifiers under image corruption.

The names in `__all__` are the public API; the submodules are not. Each is imported on first use, so that
scoring never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from robustbench_med.errors import InputError, RobustmedWarning
from robustbench_med.version import __version__

__all__ = [
    "BGDBLoss",
    "InputError",
    "RobustmedWarning",
    "__version__",
    "corrupt",
    "evaluate",
    "load_model",
    "register_corruption",
    "score",
]

if TYPE_CHECKING:
    from robustbench_med.corruptions.apply import corrupt
    from robustbench_med.corruptions.custom import register_corruption
    from robustbench_med.evaluation.api import evaluate
    from robustbench_med.metrics import score
    from robustbench_med.models.checkpoint import load_model
    from robustbench_med.training.bgdb import BGDBLoss

_HOMES = {
    "BGDBLoss": "training.bgdb",
    "corrupt": "corruptions.apply",
    "evaluate": "evaluation.api",
    "load_model": "models.checkpoint",
    "register_corruption": "corruptions.custom",
    "score": "metrics",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
