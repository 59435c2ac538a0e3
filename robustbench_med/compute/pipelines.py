"""A user's image pipeline, and the place in it where a corruption belongs.

A pipeline is the preprocessing that a model is validated with, such as a torchvision `Compose`. A corruption
goes after its resizing and cropping and before its conversion to float. That place, and all else that we
must know of a pipeline, is found by running it on two made-up trial pictures.
"""

import hashlib
import inspect
import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from robustbench_med.compute.full_depth import FullDepthStep
from robustbench_med.compute.monai_pipelines import LoadImage, steps_after_a_loader
from robustbench_med.core.code_digests import IN_MEMORY
from robustbench_med.core.errors import InputError, warn
from robustbench_med.core.references import Reference, users_code

Step = Callable[[Any], Any]


@cache
def trial_pictures() -> tuple[Image.Image, ...]:
    """A wide and a tall made-up picture, of sizes that no pipeline asks for: a noisy disc on dark ground."""
    pictures = []
    for height, width in ((457, 613), (601, 443)):
        y, x = np.indices((height, width))
        in_disc = (2 * y - height) ** 2 + (2 * x - width) ** 2 < 420**2
        texture = (y * y * 7 + x * x * 3 + x * y)[..., None] // np.array([1, 3, 5]) % 90
        pixels = texture + in_disc[..., None] * np.array([160, 90, 50])
        pictures.append(Image.fromarray(pixels.astype(np.uint8)))
    return tuple(pictures)


def as_pixels(value: object) -> NDArray[np.uint8] | None:
    """An 8-bit grey or RGB picture, tensor or array as C×H×W; None for anything else."""
    if isinstance(value, Image.Image) and value.mode in ("L", "RGB"):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and value.ndim in (2, 3):
        pixels = np.atleast_3d(value).transpose(2, 0, 1)
    elif isinstance(value, Tensor) and value.ndim == 3 and value.dtype == torch.uint8:
        pixels = value.cpu().numpy()
    else:
        return None
    return pixels if pixels.dtype == np.uint8 and len(pixels) in (1, 3) else None


def in_form_of(example: object, picture: Image.Image) -> object:
    """Convert a picture to the type and channels of `example`: an 8-bit picture, tensor or array."""
    pixels = as_pixels(example)
    assert pixels is not None
    picture = picture.convert("L" if len(pixels) == 1 else "RGB")
    if isinstance(example, Tensor):
        return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)
    if isinstance(example, np.ndarray):
        return np.array(picture).reshape(picture.height, picture.width, *example.shape[2:])
    return picture


@dataclass(frozen=True)
class Pipeline:
    """Steps that an image passes through in turn."""

    label: str  # its name in messages
    steps: tuple[Step, ...]
    source: str  # the digest of its FILE.py:NAME, or `IN_MEMORY`

    @classmethod
    def of(cls, given: object, option: str) -> "Pipeline":
        """Take a user's pipeline apart into its steps. One that draws random numbers is refused.

        Args:
            given: a function of a PIL image, a function without arguments that builds one, or the
                FILE.py:NAME of either.
            option: the option that gave it, "transform" or "fit".

        Example:
            >>> from torchvision import transforms
            >>> compose = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
            >>> [half.names for half in Pipeline.of(compose, "transform").halves()]
            [['Resize'], ['ToTensor']]
        """
        if reference := Reference.parse(given):
            label = reference.short
            function, source = reference.load()
        elif callable(given):
            label, function, source = f"the {option}", given, IN_MEMORY
        else:
            raise InputError(f"'{given}' is no pipeline. Name one in a Python file: --{option} FILE.py:NAME")
        if not callable(function):
            raise InputError(f"{label} must be a function of a PIL image, not {type(function).__name__}.")
        if _builds_a_pipeline(function):
            with users_code(label):
                function = function()
        steps = tuple(steps_after_a_loader(function) or _flattened(function))
        if steps and type(steps[0]).__name__ == "ToPILImage":  # what it gets is one already
            steps = steps[1:]
        if any(isinstance(step, FullDepthStep) for step in steps[1:]):
            raise InputError(f"Only the first step of {label} can take the full depth. Move it to the front.")
        pipeline = cls(label, steps, source)._in_a_mode_that_runs()
        pipeline._check_not_random()
        return pipeline

    def __call__(self, value: object) -> Any:
        with users_code(self.label):
            for step in self.steps:
                value = step(value)
        return value

    @property
    def names(self) -> list[str]:
        """The name of each step's function or class."""
        return [getattr(step, "__name__", type(step).__name__) for step in self.steps]

    @property
    def is_torchvisions(self) -> bool:
        """Whether every step is one of torchvision's or timm's, and so runs none of the user's code."""
        return all(
            type(step).__module__.startswith(("torchvision.", "timm.")) and not hasattr(step, "lambd")
            for step in self.steps
        )

    @property
    def loads_files(self) -> bool:
        """Whether its owner gives it files, which it decodes itself. Here it gets copies in 8 bits."""
        return any(isinstance(step, LoadImage) for step in self.steps)

    @property
    def takes_full_depth(self) -> bool:
        """Whether its first step takes a file's own values; see `full_depth`."""
        return any(isinstance(step, FullDepthStep) for step in self.steps)

    def steps_digest(self) -> str | None:
        """The `source`, if these steps run any of the user's code; otherwise None."""
        return None if self.is_torchvisions else self.source

    @cached_property
    def trials(self) -> list[Any]:
        """What it makes of the trial pictures."""
        return [self(picture.copy()) for picture in trial_pictures()]

    def trial_digest(self) -> str:
        """A digest of the pixels that a pipeline which ends in 8 bits makes of the trial pictures."""
        hasher = hashlib.sha256()
        for pixels in map(as_pixels, self.trials):
            assert pixels is not None
            hasher.update(repr(pixels.shape[1:]).encode())
            hasher.update(np.broadcast_to(pixels, (3, *pixels.shape[1:])).tobytes())
        return hasher.hexdigest()

    def halves(self) -> "tuple[Pipeline, Pipeline] | None":
        """Cut the pipeline where a corruption belongs: after the last step that resizes or crops.

        Returns:
            The steps before the cut and those after it. None if the image is no longer in 8 bits there.
        """
        cut = max(self._last_step_that_resizes(picture) for picture in trial_pictures())
        cut = max(cut, 1) if self.takes_full_depth else cut  # the user's window is before it in any case
        before, after = replace(self, steps=self.steps[:cut]), replace(self, steps=self.steps[cut:])
        return None if as_pixels(before.trials[0]) is None else (before, after)

    def _last_step_that_resizes(self, picture: Image.Image) -> int:
        """The number, from 1, of the last step that changes this picture's size; 0 if none does."""
        last = 0
        image: object = picture.copy()
        for number, step in enumerate(self.steps, 1):
            sides_before = _sides(image)
            with users_code(self.label):
                image = step(image)
            if _sides(image) != sides_before:
                last = number
        return last

    def _in_a_mode_that_runs(self) -> "Pipeline":
        """The pipeline or, if it runs only on grey pictures, the same after a conversion to grey."""
        from torchvision.transforms import Grayscale

        try:
            self(trial_pictures()[0].copy())
        except InputError as error:
            grey = replace(self, steps=(Grayscale(), *self.steps))
            try:
                grey(trial_pictures()[0].copy())
            except InputError as in_grey:
                of_grey = "" if str(in_grey) == str(error) else f" In grey, {in_grey}."
                raise InputError(
                    f"{error}. It was tried on a made-up PIL image, in RGB and in grey.{of_grey}"
                ) from error
            warn(f"{self.label} does not run on RGB pictures, so it is given grey ones.")
            return grey
        return self

    def _check_not_random(self) -> None:
        before = generator_states()
        first, again = (np.asarray(self(trial_pictures()[0].copy())) for _ in range(2))
        differs = first.dtype != object and not np.array_equal(first, again, equal_nan=True)
        if differs or generator_states() != before:
            raise InputError(
                f"{self.label} draws random numbers, as a pipeline for training does. "
                "Name the one that the model is validated with."
            )


def _builds_a_pipeline(function: object) -> bool:
    """Whether it is a function that can be called without an image."""
    if not inspect.isfunction(function):
        return False
    parameters = inspect.signature(function).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


def generator_states() -> bytes:
    """The states of Python's, NumPy's and torch's global generators, which change if code draws from them."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()  # noqa: NPY002
    return pickle.dumps(states)


def _sides(value: Any) -> list[int]:
    """An image's height and width in either order, whatever holds it and wherever its channels are."""
    return sorted(value.size if isinstance(value, Image.Image) else getattr(value, "shape", ()))[-2:]


def _flattened(step: Any) -> Iterator[Step]:
    """The steps of a Compose, at any depth, or of the preset that torchvision's weights come with."""
    from torchvision import transforms  # here, because it takes as long to load as torch
    from torchvision.transforms import _presets, v2

    if type(step) in (transforms.Compose, v2.Compose, nn.Sequential):
        for inner_step in getattr(step, "transforms", step):
            yield from _flattened(inner_step)
    elif type(step) is _presets.ImageClassification:
        yield transforms.Resize(step.resize_size, step.interpolation, antialias=step.antialias)
        yield transforms.CenterCrop(step.crop_size)
        yield from (transforms.ToTensor(), transforms.Normalize(step.mean, step.std))
    else:
        yield step
