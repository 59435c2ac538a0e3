"""What an acquisition fault is, and the registry of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

from torch import Tensor

from robustbench_med.compute.randomness import PerImageRandom

# It takes (images, level, draws), and returns new images of the same shape without changing its input:
#   images   float32 N×C×H×W on any device, with 1 or 3 channels, at the size and depth of the files.
#            0 is black and 1 is white. Values beyond those are what a window will clip
#   level    in the fault's unit
#   draws    each image's own random numbers, which are the same at every level
FaultOperation = Callable[[Tensor, float, PerImageRandom], Tensor]
Op = TypeVar("Op", bound=FaultOperation)


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong while an image is acquired. A higher level is always worse.

    Attributes:
        name: as `--corruption` takes it, such as `camera/defocus`.
        operation: the function that applies it to a batch.
        unit: of its level, worded to follow a number: "stops", "% of the side".
        levels: its five default levels, which are severities 1 to 5.
        harmless: the level that changes nothing, and the lowest that there is.
        highest: the highest level that has a meaning, if there is one.
        in_hounsfield: whether `operation` takes and gives Hounsfield units. It then refuses other data.
        takes_spacing: whether `operation` also takes `spacings`, each image's pixel size in mm or None.
        needs_colour: whether it means nothing on grey images, and so refuses them.
        move_mask: for a fault that moves the image, the same movement of uint8 N×1×H×W masks.
        code: for a user's own, the digest of its plugin or `IN_MEMORY`. None for a built-in one.
    """

    name: str
    operation: FaultOperation
    unit: str
    levels: tuple[float, ...]
    harmless: float = 0.0
    highest: float | None = None
    in_hounsfield: bool = False
    takes_spacing: bool = False
    needs_colour: bool = False
    move_mask: FaultOperation | None = None
    code: str | None = None


FAULTS: dict[str, Fault] = {}


def fault(name: str, unit: str, levels: Sequence[float], **attributes: Any) -> Callable[[Op], Op]:
    """Register a built-in fault. The first line of its docstring is what `robustmed list corruptions` shows.

    At the harmless level the registered operation gives an exact copy, which no rounding has touched.

    Args:
        name: with its modality, as `camera/defocus`.
        unit: of its level.
        levels: at severities 1 to 5.
        attributes: any further ones of `Fault`.
    """

    def register(operation: Op) -> Op:
        @wraps(operation)
        def unless_harmless(images: Tensor, level: float, draws: PerImageRandom, **of_files: Any) -> Tensor:
            if level == FAULTS[name].harmless:
                return images.clone()
            return operation(images, level, draws, **of_files)

        FAULTS[name] = Fault(name, unless_harmless, unit, tuple(map(float, levels)), **attributes)
        return operation

    return register
