"""The registry of corruptions."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.names import full_name

# (uint8 N×3×H×W, one severity's parameters, randomness) → new uint8 N×3×H×W. The input is left as it is.
Operation = Callable[[Tensor, Any, PerImageRandom], Tensor]
Op = TypeVar("Op", bound=Operation)

REVISION = 1  # raise it when a change moves any pixel, so that stored cells are not reused
SEVERITIES = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class Corruption:
    name: str
    operation: Operation
    levels: tuple[Any, ...]  # the parameters of each severity
    needs: tuple[str, ...] = ()  # modules of the `reference` extra
    on_host: Container[int] = ()  # the severities whose work is a library's, on the CPU
    published: bool = True  # False for a user's own
    plugin: str = ""  # the digest of the file that registered it


CORRUPTIONS: dict[str, Corruption] = {}


def corruption(
    levels: Sequence[Any], *, needs: tuple[str, ...] = (), on_host: Container[int] = ()
) -> Callable[[Op], Op]:
    """Register one of ImageNet-C's corruptions under its function's name."""

    def register(operation: Op) -> Op:
        CORRUPTIONS[operation.__name__] = Corruption(
            operation.__name__, operation, tuple(levels), needs, on_host
        )
        return operation

    return register


def find(name: str) -> Corruption:
    """A corruption by its name, whose last word may be left out: `shot`, `dermamnist/defocus`."""
    return CORRUPTIONS[full_name(name, CORRUPTIONS)]
