"""An augmentation of the user's own, which takes the place of the recipe's flips and rotation."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustbench_med.compute.pipelines import as_pixels
from robustbench_med.compute.pixels import as_picture
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.references import Reference, users_code
from robustbench_med.metrics.mask_sums import IGNORED
from robustbench_med.models.foreign.libraries import is_from
from robustbench_med.training.seeding import seeded_meanwhile
from robustbench_med.training.users_callable import parameters_of

Pixels = NDArray[np.uint8]


class UsersAugmentation:
    """Calls the user's function on the host, for one image at a time, and checks what it gives.

    Given a whole batch, torchvision's transforms would make one draw for all its images.

    Args:
        reference: a function of a PIL image, or of that and its mask; or a class or a function without
            arguments that builds one; or an albumentations `Compose`.
    """

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        with seeded_meanwhile(0):  # whatever its file draws as it runs, the training's draws stay the same
            function = reference.load().value
            if inspect.isclass(function) or (inspect.isfunction(function) and not parameters_of(function)):
                with users_code(reference):
                    function = function()
        if not callable(function):
            raise InputError(f"{reference} must be a function of a PIL image, or build one.")
        self._function = function
        self._is_albumentations = is_from(function, "albumentations")
        self._takes_rng = "rng" in parameters_of(function)

    def __call__(self, pixels: Pixels, rng: np.random.Generator, *, with_masks: bool) -> Pixels:
        """Augment N×C×H×W images. `with_masks` says that the last of the channels is each image's mask."""
        seed = int(rng.integers(2**32))
        keywords = {"rng": np.random.default_rng(seed)} if self._takes_rng else {}
        augment_one = self._with_mask if with_masks else self._without_mask
        with seeded_meanwhile(seed), users_code(self.reference):
            if self._is_albumentations:  # it has generators of its own
                self._function.set_random_seed(seed)
            return np.stack([augment_one(image, keywords) for image in pixels])

    def check(self, pixels: Pixels, *, with_masks: bool) -> None:
        """Try it on some images. It is refused if it fails, or if its draws do not follow from the seed."""
        if with_masks and not self._is_albumentations and not _has_room_for_a_mask(self._function):
            raise InputError(
                f"{self.reference} takes only an image, but the masks must move with their images. Take and "
                "return (image, mask), as the transforms of torchvision.transforms.v2 do."
            )
        first, again = (self(pixels, np.random.default_rng(0), with_masks=with_masks) for _ in range(2))
        if not np.array_equal(first, again):
            raise InputError(
                f"{self.reference} has a random generator of its own, so the training could be neither "
                "repeated nor resumed. Give your function the parameter `rng`, and draw or seed from that."
            )

    def _without_mask(self, image: Pixels, keywords: dict[str, Any]) -> Pixels:
        picture = as_picture(image)
        if self._is_albumentations:
            return self._checked_image(self._function(image=np.array(picture))["image"], image)
        return self._checked_image(self._function(picture, **keywords), image)

    def _with_mask(self, both: Pixels, keywords: dict[str, Any]) -> Pixels:
        from torchvision.tv_tensors import Mask  # here, because it takes as long to load as torch

        image, mask = both[:-1], both[-1]
        if self._is_albumentations:
            by_name = self._function(image=np.array(as_picture(image)), mask=mask.copy())
            returned = by_name["image"], by_name["mask"]
        else:
            returned = self._function(as_picture(image), Mask(mask.copy()), **keywords)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InputError(f"{self.reference} must return the pair (image, mask).")
        return np.concatenate(
            [self._checked_image(returned[0], image), self._checked_mask(returned[1], mask)]
        )

    def _checked_image(self, returned: object, image: Pixels) -> Pixels:
        pixels = as_pixels(returned)
        if pixels is None:
            raise InputError(
                f"{self.reference} must return an 8-bit picture, array or tensor. Leave out any conversion "
                "to float and any normalisation, such as ToTensor: they come afterwards."
            )
        if pixels.shape != image.shape:
            raise InputError(
                f"{self.reference} must keep an image's channels, height and width, {_sizes(image)}, but it "
                f"gives {_sizes(pixels)}. The image is resized to input_size afterwards."
            )
        return pixels

    def _checked_mask(self, returned: object, mask: Pixels) -> Pixels:
        """The mask as 1×H×W. Beside its own classes, it may have gained background and ignored pixels."""
        moved = np.asarray(returned.cpu() if isinstance(returned, Tensor) else returned).squeeze()
        if moved.shape != mask.shape:
            raise InputError(
                f"{self.reference} must keep a mask's {_sizes(mask)}, but gives {_sizes(moved)}."
            )
        if gained := sorted(set(np.unique(moved).tolist()) - {0, IGNORED, *np.unique(mask).tolist()}):
            raise InputError(
                f"{self.reference} gives a mask values that it did not have ({listing(gained, 3)}). Move "
                "masks by the nearest pixel, and leave their values alone."
            )
        return moved.astype(np.uint8)[None]


def _has_room_for_a_mask(function: Any) -> bool:
    parameters = [parameter for name, parameter in parameters_of(function).items() if name != "rng"]
    return len(parameters) != 1 or parameters[0].kind == inspect.Parameter.VAR_POSITIONAL


def _sizes(array: NDArray[Any]) -> str:
    return "×".join(map(str, array.shape))
