"""Lets the public functions take objects where the commands take paths and FILE.py:NAME."""

import copy
import inspect
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from robustbench_med.core.errors import InputError
from robustbench_med.core.in_memory import held_meanwhile, hold
from robustbench_med.core.references import users_code
from robustbench_med.core.storage import digest
from robustbench_med.models.checkpoint import weights_digest

_SETTING = bool | int | float | str | None


@contextmanager
def location_of(data: object) -> Iterator[str]:
    """Yield what --data would be for a path, a name, or any data in memory."""
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)
        return
    name = (
        "arrays" if isinstance(data, tuple) else "data" if isinstance(data, list | dict) else _name_of(data)
    )
    with held_meanwhile(data, name) as location:
        yield location


def backbone_key(backbone: object) -> str:
    """A recipe's `backbone` for a name, a module, or a class or function that builds one.

    A module is copied, so that every training starts from the weights that it has now.
    """
    if isinstance(backbone, str | os.PathLike):
        return os.fspath(backbone)
    if not callable(backbone):
        raise InputError(f"A backbone is a name or an nn.Module, and not {type(backbone).__name__}.")
    if not isinstance(backbone, nn.Module):
        return hold(backbone, f"{_name_of(backbone)}_{_look_of(backbone)}")
    snapshot = _copied(backbone).cpu()
    return hold(lambda outputs: copy.deepcopy(snapshot), f"{_name_of(backbone)}_{_look_of(backbone)}")


def loss_key(loss: object) -> str:
    """A recipe's `loss` for a name, a function or a module. A module is copied, since it may be trained."""
    if isinstance(loss, str | os.PathLike):
        return os.fspath(loss)
    if not callable(loss):
        raise InputError(f"A loss is a name, a function or an nn.Module, and not {type(loss).__name__}.")
    if not isinstance(loss, nn.Module):
        return hold(loss, f"{_name_of(loss)}_{_look_of(loss)}")
    look = digest(_look_of(loss), weights_digest(loss.state_dict()))[:8]  # its classes' weights are settings
    return hold(_copied(loss), f"{_name_of(loss)}_{look}")


def step_key(step: object) -> str:
    """A recipe's `step` for FILE.py:NAME, a function, a module, or a class or function that builds one."""
    if not (callable(step) or isinstance(step, str | os.PathLike)):
        raise InputError(
            f"A step is FILE.py:NAME, a function or an nn.Module, and not {type(step).__name__}."
        )
    return loss_key(step)


def augment_key(augment: object) -> str:
    """A recipe's `augment` for FILE.py:NAME, a function, or a transform such as a `Compose`."""
    if isinstance(augment, str | os.PathLike):
        return os.fspath(augment)
    if not callable(augment):
        raise InputError(f"augment is FILE.py:NAME or a function, and not {type(augment).__name__}.")
    its_steps = re.sub(r" at 0x\w+", "", repr(augment))
    return hold(augment, f"{_name_of(augment)}_{digest(_look_of(augment), its_steps)[:8]}")


def _copied(module: nn.Module) -> nn.Module:
    with users_code(f"Copying the {type(module).__name__}"):
        return copy.deepcopy(module)


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__)).strip("<>")


def _look_of(value: Any) -> str:
    """A digest of an object's layers, settings and code, so that two variants are not one method's seeds."""
    described: list[object] = []
    for part in value.modules() if isinstance(value, nn.Module) else [value]:
        function = inspect.unwrap(getattr(part, "forward", getattr(part, "func", part)))
        code = getattr(function, "__code__", None)
        settings = [
            *(setting for name, setting in getattr(part, "__dict__", {}).items() if name != "training"),
            *getattr(part, "keywords", {}).values(),
            *(getattr(function, "__defaults__", None) or ()),
            *(cell.cell_contents for cell in getattr(function, "__closure__", None) or ()),
            *((code.co_code.hex(), *code.co_names, *code.co_consts) if code else ()),
        ]
        described.append([_name_of(part), [repr(entry) for entry in settings if isinstance(entry, _SETTING)]])
    return digest(described, repr(value) if isinstance(value, nn.Module) else "")[:8]
