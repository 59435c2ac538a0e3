"""The registry of corruptions."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.conditions import SWEEP
from robustbench_med.core.errors import InputError
from robustbench_med.core.names import full_name
from robustbench_med.corruptions.acquisition.fault import FAULTS

# An operation takes (images, level, randomness), and returns new images without changing its input:
#   images       uint8 N×3×H×W, on any device
#   level        the parameters of one severity
#   randomness   each image's own random numbers
Operation = Callable[[Tensor, Any, PerImageRandom], Tensor]
Op = TypeVar("Op", bound=Operation)

REVISION = 1  # raise it when a change moves any pixel, so that stored cells are not reused
SEVERITIES = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class Corruption:
    """A corruption at all five severities.

    Attributes:
        name: as `--corruption` takes it.
        operation: the function that corrupts a batch.
        levels: its parameters at each severity. Their `repr` is part of a stored cell's key.
        pictures_from: the name and version of the package whose pictures it lays over the images.
        uses_opencv: whether OpenCV has a hand in the pixels, so that a run must record its version.
        on_host: the severities whose work is a library's, on the CPU.
        code: for a user's own, the digest of its plugin or `IN_MEMORY`. None for a published one.
    """

    name: str
    operation: Operation
    levels: tuple[Any, ...]
    pictures_from: tuple[str, str] | None = None
    uses_opencv: bool = False
    on_host: Container[int] = ()
    code: str | None = None

    @property
    def published(self) -> bool:
        """Whether it is of ImageNet-C or MedMNIST-C."""
        return self.code is None


CORRUPTIONS: dict[str, Corruption] = {}


def corruption(levels: Sequence[Any], **attributes: Any) -> Callable[[Op], Op]:
    """Register one of ImageNet-C's corruptions under its function's name.

    The first line of the function's docstring is what `robustmed list corruptions` shows.

    Args:
        levels: its parameters at severities 1 to 5.
        attributes: any further ones of `Corruption`.
    """

    def register(operation: Op) -> Op:
        name = operation.__name__
        CORRUPTIONS[name] = Corruption(name, operation, tuple(levels), **attributes)
        return operation

    return register


def find(name: str) -> Corruption:
    """A corruption by its name, whose last word may be left out.

    Example:
        >>> find("shot").levels
        (60, 25, 12, 5, 3)
    """
    return CORRUPTIONS[full_name(name, CORRUPTIONS)]


def full_names(name: str) -> list[str]:
    """The registered corruption or fault that a user means, or each of those in an `A+B`.

    Example:
        >>> full_names("camera/underexposure + jpeg")
        ['camera/underexposure', 'jpeg_compression']
    """
    parts = [part.strip() for part in name.split("+")]
    if len(parts) > 1 and not all(parts):
        raise InputError(f"'{name}' lacks a corruption on one side of a +. Write it as in: fog+jpeg")
    if len(parts) > 1 and SWEEP in parts:
        raise InputError(f"{SWEEP} has no severities, so it cannot be a part of {name}. Take gaussian_noise.")
    return [full_name(part, [*CORRUPTIONS, *FAULTS]) for part in parts]
