"""Picks the one tensor that is scored from whatever a foreign network returns."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass

from torch import Tensor

from robustbench_med.core.errors import InputError, listing

_USUAL_KEYS = ("out", "logits")  # of torchvision's segmenters, and of transformers' models


def select_output(returned: object, key: str | None, suits: Callable[[Tensor], bool], model: str) -> Tensor:
    """The tensor that the user has selected or, if they have not, the only one that can be meant.

    Args:
        returned: a tensor, or a dict, tuple, list or dataclass of them, at any depth.
        key: that of --select-output: a name or a position, or several with dots between them.
        suits: whether a tensor has the shape of the task's output.
        model: the network's name, for messages.

    Example:
        >>> import torch
        >>> returned = torch.zeros(4, 2, 8, 8), torch.zeros(4, 1)
        >>> select_output(returned, None, lambda tensor: tensor.ndim == 4, "net").shape
        torch.Size([4, 2, 8, 8])
        >>> select_output(returned, "-1", lambda tensor: tensor.ndim == 4, "net").shape
        torch.Size([4, 1])
    """
    selected = returned if key is None else _part_at(returned, key)
    if selected is None and key is not None:
        advice = "Leave out --select-output." if isinstance(returned, Tensor) else "Check --select-output."
        raise InputError(f"{model} has no output '{key}'. It returns {_described(returned)}. {advice}")
    if isinstance(selected, Tensor):
        return selected
    parts = _parts(selected)
    for usual_key in _USUAL_KEYS:
        usual = parts.get(usual_key, getattr(selected, usual_key, None))
        if isinstance(usual, Tensor):
            return usual

    tensors = dict(_tensors_in(selected, key or ""))
    if not tensors:
        raise InputError(f"{model} must return logits or probabilities in a tensor, not {_kind(selected)}.")
    candidates = [path for path, tensor in tensors.items() if suits(tensor)] or list(tensors)
    if len(candidates) > 1:
        raise InputError(
            f"{model} returns several outputs: {_described(returned)}. Say which is its prediction, as in: "
            f"--select-output {candidates[-1]}"
        )
    return tensors[candidates[0]]


def _parts(value: object) -> dict[str, object]:
    """A container's items by name or, where they have none, by position. Anything else has no parts."""
    if isinstance(value, Mapping):
        return {str(name): part for name, part in value.items()}
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {}


def _part_at(value: object, key: str) -> object | None:
    """The part that a key names; None if there is none. A name may hold dots itself, as ONNX's do."""
    parts = _parts(value)
    if key in parts:
        return parts[key]
    if re.fullmatch(r"-?\d+", key):
        return list(parts.values())[int(key)] if -len(parts) <= int(key) < len(parts) else None
    outer, _, inner = key.rpartition(".")
    return _part_at(_part_at(value, outer), inner) if outer else None


def _tensors_in(value: object, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor at any depth, with the key that selects it."""
    if isinstance(value, Tensor):
        yield path, value
    for name, part in _parts(value).items():
        yield from _tensors_in(part, f"{path}.{name}" if path else name)


def _described(returned: object) -> str:
    """What a network returns, as in "0 (N×2×64×64), 1 (N×1)"."""
    if isinstance(returned, Tensor):
        return "one tensor"
    shapes = {path: "×".join(["N", *map(str, tensor.shape[1:])]) for path, tensor in _tensors_in(returned)}
    return listing(f"{path} ({shape})" for path, shape in shapes.items()) or _kind(returned)


def _kind(value: object) -> str:
    return f"an object of the type {type(value).__name__}"
