"""The registry of corruptions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from robustbench_med.corruptions.draws import Draws
from robustbench_med.errors import unknown

# (uint8 N×3×H×W, one severity's parameters, draws) → new uint8 N×3×H×W. The input is left as it is.
Operation = Callable[[Tensor, Any, Draws], Tensor]
Op = TypeVar("Op", bound=Operation)

REVISION = 1  # raise it when a change moves any pixel, so that stored cells are not reused
SEVERITIES = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class Corruption:
    name: str
    operation: Operation
    levels: tuple[Any, ...]  # the parameters of each severity


CORRUPTIONS: dict[str, Corruption] = {}


def corruption(levels: Sequence[Any]) -> Callable[[Op], Op]:
    """Register an operation under its function's name."""

    def register(operation: Op) -> Op:
        CORRUPTIONS[operation.__name__] = Corruption(operation.__name__, operation, tuple(levels))
        return operation

    return register


def find(name: str) -> Corruption:
    """A corruption by its name, in which `_noise` or `_blur` may be left out."""
    key = name.strip().lower().replace("-", "_")
    matches = [key] if key in CORRUPTIONS else [n for n in CORRUPTIONS if n.rpartition("_")[0] == key]
    if len(matches) != 1:
        raise unknown("corruption", name, matches or CORRUPTIONS)
    return CORRUPTIONS[matches[0]]
