"""An acquisition fault at one level, as a step that images and their masks go through."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from robustbench_med.compute.devices import full_float32
from robustbench_med.compute.randomness import PerImageRandom
from robustbench_med.core.errors import InputError
from robustbench_med.corruptions.acquisition.fault import Fault


@dataclass(frozen=True)
class FaultStep:
    """A fault and its level.

    Attributes:
        fault: what goes wrong.
        level: how badly, in the fault's unit.
        repeat: how often the same fault comes before this step in an `A+B`.
    """

    fault: Fault
    level: float
    repeat: int = 0

    @property
    def is_harmless(self) -> bool:
        return self.level == self.fault.harmless

    @property
    def moves_masks(self) -> bool:
        return self.fault.move_mask is not None and not self.is_harmless

    def apply(
        self, images: Tensor, ids: Sequence[str], seed: int, spacings: Sequence[float | None] | None = None
    ) -> Tensor:
        """The fault on float N×C×H×W images, as `Fault.operation` takes them.

        A fault of colour gets grey images, which a colour dataset may have, with three channels.

        Args:
            images: at their own size and depth.
            ids: one for each image.
            seed: with the fault's name and an image's id, it fixes that image's random numbers.
            spacings: the side of each image's pixels in mm, where its file states that.
        """
        if self.is_harmless:
            return images
        if self.fault.needs_colour:
            images = images.expand(-1, 3, -1, -1).contiguous()
        of_files = {"spacings": spacings} if self.fault.takes_spacing else {}
        with full_float32() if images.is_cuda else nullcontext():
            return self.fault.operation(images, self.level, self._draws(ids, seed, images.device), **of_files)

    def move(self, masks: Tensor, ids: Sequence[str], seed: int) -> Tensor:
        """Move uint8 N×1×H×W masks as `apply` moves their images."""
        if self.fault.move_mask is None or self.is_harmless:
            return masks
        return self.fault.move_mask(masks, self.level, self._draws(ids, seed, masks.device))

    def refuse_grey(self, what: str) -> None:
        """Refuse grey images, named by `what`, if the fault is one of colour."""
        if self.fault.needs_colour:
            raise InputError(f"{self.fault.name} changes colours, but {what} grey. Leave that fault out.")

    def refuse_other_units(self, what: str) -> None:
        """Refuse an image that is not in Hounsfield units, named by `what`, if the fault needs those."""
        if self.fault.in_hounsfield:
            raise InputError(
                f"{self.fault.name} needs Hounsfield units, which {what} does not have. It takes CT slices "
                "as DICOM files that state their rescaling. Give those, or leave that fault out."
            )

    def _draws(self, ids: Sequence[str], seed: int, device: torch.device) -> PerImageRandom:
        """The level is not in the key, so an image has the same angle, sign or noise at every level."""
        return PerImageRandom((seed, self.fault.name, *["again"] * self.repeat), ids, device)


def to_eight_bits(brightness: Tensor) -> Tensor:
    """Clip and round images whose black is 0 and whose white is 1."""
    return (brightness * 255).round_().clamp_(0, 255).byte()
