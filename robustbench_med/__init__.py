"""Accuracy and calibration of medical image classifiers under image corruption.

The names in `__all__` are the public API; the submodules are not. Each is imported on first use, so that
scoring never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from robustbench_med.core.errors import InputError, RobustmedWarning
from robustbench_med.core.version import __version__

__all__ = [
    "BGDBLoss",
    "InputError",
    "RobustmedWarning",
    "__version__",
    "calibrate",
    "compare",
    "corrupt",
    "ensemble",
    "errors",
    "evaluate",
    "gate",
    "load_model",
    "load_run",
    "plot",
    "register_corruption",
    "report",
    "score",
    "summarise",
    "train",
]

if TYPE_CHECKING:
    from robustbench_med.api.inference import calibrate, evaluate, load_model
    from robustbench_med.api.results import compare, ensemble, errors, gate, load_run, plot, report, summarise
    from robustbench_med.api.training import train
    from robustbench_med.corruptions.apply import corrupt
    from robustbench_med.corruptions.custom import register_corruption
    from robustbench_med.metrics import score
    from robustbench_med.training.methods.bgdb import BGDBLoss

_HOMES = {
    "BGDBLoss": "training.methods.bgdb",
    "calibrate": "api.inference",
    "compare": "api.results",
    "corrupt": "corruptions.apply",
    "ensemble": "api.results",
    "errors": "api.results",
    "evaluate": "api.inference",
    "gate": "api.results",
    "load_model": "api.inference",
    "load_run": "api.results",
    "plot": "api.results",
    "register_corruption": "corruptions.custom",
    "report": "api.results",
    "score": "metrics",
    "summarise": "api.results",
    "train": "api.training",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
