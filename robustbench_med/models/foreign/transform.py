"""The part of a user's pipeline that follows the corruption: from 8-bit images to a network's inputs."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustbench_med.compute.pipelines import Pipeline, as_pixels, in_form_of, trial_pictures
from robustbench_med.compute.pixels import as_picture
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError
from robustbench_med.data.images.fit import Fit, UsersFit

_ROUNDING = 0.02  # of the inputs' range: what a resize moves by, if it rounds to 8 bits


@dataclass(frozen=True)
class Transform:
    """Steps of a pipeline, and the form in which the first of them takes a picture."""

    steps: Pipeline
    form: object  # an example; see `in_form_of`
    before: tuple[str, ...] = ()  # the names of the steps that the fit has done

    @classmethod
    def after(cls, fit: Fit, whole: Pipeline) -> "Transform":
        """What is left to do of a pipeline, for images that a fit has been applied to.

        If the pipeline's first steps give the very pixels that the fit gives, those steps are cut off.
        """
        outputs = [_checked(output, whole) for output in whole.trials]
        fitting = fit.pipeline if isinstance(fit, UsersFit) else Pipeline("", (partial(_fitted, fit),), "")
        for cut in range(len(whole.steps)):
            done = replace(whole, steps=whole.steps[:cut])
            if as_pixels(done.trials[0]) is not None and done.trial_digest() == fitting.trial_digest():
                return cls(replace(whole, steps=whole.steps[cut:]), done.trials[0], tuple(done.names))
        if outputs[0].shape == outputs[1].shape:  # it resizes too, in steps that cannot be taken apart
            whole = _resizing_once(whole, fitting, fit, outputs)
        return cls(whole, trial_pictures()[0])

    def in_grey(self) -> "Transform":
        """The same steps on grey pictures, which is how a loop may open grey files."""
        return replace(self, form=Image.new("L", (1, 1))) if isinstance(self.form, Image.Image) else self

    def __call__(self, images: Tensor) -> Tensor:
        """uint8 N×C×H×W → the inputs, on the images' device. The steps run on the host, image by image."""
        pictures = (in_form_of(self.form, as_picture(image)) for image in images.cpu().numpy())
        inputs = [_checked(self.steps(picture), self.steps) for picture in pictures]
        if len({tensor.shape for tensor in inputs}) > 1:
            raise InputError(f"{self.steps.label} gives tensors of several shapes. Make it end in one size.")
        return torch.stack(inputs).to(images.device)


def _checked(output: object, pipeline: Pipeline) -> Tensor:
    if not (isinstance(output, Tensor) and output.ndim == 3):
        found = f"one of shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"{pipeline.label} must give a C×H×W tensor, not {found}. Check --transform.")
    return output.as_subclass(Tensor)


def _fitted(fit: Fit, picture: Image.Image) -> Image.Image:
    return as_picture(fit(picture))


def _resizing_once(whole: Pipeline, fitting: Pipeline, fit: Fit, outputs: list[Tensor]) -> Pipeline:
    """A pipeline that resizes and crops, made harmless for images that its first half has been applied to.

    In a frame of the size that it resizes to, an image is not resized, and the crop takes just the frame
    away. Such a frame is used only if the trial pictures then give exactly the pipeline's own tensors.
    """
    pictures = [as_picture(np.asarray(as_pixels(trial))).convert("RGB") for trial in fitting.trials]
    side = pictures[0].width
    same_size = outputs[0].shape[1:] == (pictures[0].height, side)
    for margin, rounding in product(range(side if same_size else 1), (0, 1)):
        framed = replace(whole, steps=(partial(_framed, margin, (margin + rounding) // 2), *whole.steps))
        if all(
            torch.equal(framed(picture), output) for picture, output in zip(pictures, outputs, strict=True)
        ):
            return framed if margin else whole
    moved = (whole(pictures[0]).float() - outputs[0]).abs().max() / (outputs[0].max() - outputs[0].min())
    if isinstance(fit, UsersFit) and same_size and moved > _ROUNDING:
        raise InputError(
            f"{whole.label} gives other tensors after {fitting.label} than without it, so a part of it would "
            "be done twice. Give --transform only the steps that follow those of --fit."
        )
    caveat(
        f"{whole.label} resizes images that --fit has resized already, so the clean predictions will differ "
        "from your own loop's.",
        "--check-against says by how much.",
    )
    return whole


def _framed(margin: int, offset: int, picture: Image.Image) -> Image.Image:
    """A picture in a black frame: `margin` pixels wider and higher, of which `offset` come before it."""
    return picture.crop((-offset, -offset, picture.width + margin - offset, picture.height + margin - offset))
