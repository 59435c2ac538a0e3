"""The ways in which a foreign model may want its images, from what it and its user say."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_med.compute.pipelines import trial_pictures
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError
from robustbench_med.core.storage import digest
from robustbench_med.data.images.fit import Fit
from robustbench_med.formats.architecture import Preprocessing
from robustbench_med.models.classifier import preprocess
from robustbench_med.models.foreign.spec import Foreign
from robustbench_med.models.foreign.transform import Transform
from robustbench_med.models.networks.backbones import IMAGENET

_HALVES = {"mean": (0.5,), "std": (0.5,)}


@dataclass(frozen=True)
class Inputs:
    """One way from uint8 images to a network's inputs."""

    prepare: Callable[[Tensor], Tensor]
    shape: tuple[int, ...]  # of one input: channels, height and width
    details: dict[str, Any]  # as a run records it
    assumed: dict[str, Any] = field(default_factory=dict)  # those of its settings that nobody has stated
    may_crop: bool = False  # it resizes the images in a way that we cannot see into


def ways_to_prepare(foreign: Foreign, fit: Fit, device: torch.device) -> list[Inputs]:
    """The ways to try, likeliest first; the first that the model runs on is used.

    The user's transform goes before the model's own processor, and that before a plain mean and deviation.
    """
    assert fit.shape is not None
    if foreign.transform:
        return _by_transform(foreign, fit)
    if fit.shape[0] != fit.shape[1]:
        raise InputError(f"Images of {fit.shape[1]}×{fit.shape[0]} are not square, and so need --transform.")
    if foreign.processor:
        shape = foreign.processor(torch.zeros(1, 3, *fit.shape, dtype=torch.uint8, device=device)).shape
        return [
            Inputs(foreign.processor, tuple(shape[1:]), {"processor": foreign.processor_name}, may_crop=True)
        ]
    return _by_mean_and_std(foreign, fit.shape[0])


def _by_transform(foreign: Foreign, fit: Fit) -> list[Inputs]:
    """On RGB pictures or, for a network of one channel, on grey ones."""
    assert foreign.transform is not None
    assert fit.shape is not None
    transform = Transform.after(fit, foreign.transform)
    if transform.steps.takes_full_depth:
        raise InputError(
            f"{transform.steps.label} takes the full depth, but --fit gives 8 bits. Leave out --fit."
        )
    trial = torch.from_numpy(np.array(trial_pictures()[0].resize(fit.shape[::-1]))).permute(2, 0, 1)[None]
    output = transform(trial)
    details = {
        "transform": foreign.transform.label,
        "before_corruption": list(transform.before),
        "after_corruption": foreign.transform.names[len(transform.before) :],
        # The settings of torchvision's steps show only in what they do, which is the same on every machine.
        "transform_digest": digest(
            None if transform.steps.is_torchvisions else transform.steps.source,
            output.flatten()[:: max(1, output.numel() // 97)].double().round(decimals=3).tolist(),
        ),
    }
    shape, may_crop = tuple(output.shape[1:]), output.shape[2:] != fit.shape
    if may_crop:
        corrupted_at, taken_at = (f"{width}×{height}" for height, width in (fit.shape, shape[1:]))
        caveat(
            f"The images are corrupted at {corrupted_at}, and {foreign.transform.label} then makes them "
            f"{taken_at}. Shrinking them weakens noise and blur.",
            "To corrupt them at that size, set --size.",
        )
    ways = [Inputs(transform, shape, details, may_crop=may_crop)]
    with suppress(InputError):  # it normalises three channels
        grey_channels = len(transform.in_grey()(trial)[0])
        if grey_channels != shape[0]:
            grey = {"pictures": "grey"}
            ways.append(
                Inputs(transform.in_grey(), (grey_channels, *shape[1:]), details | grey, grey, may_crop)
            )
    return ways


def _by_mean_and_std(foreign: Foreign, size: int) -> list[Inputs]:
    """One mean is for all three channels or, if that fails, for a single one."""
    facts, channels = foreign.facts, foreign.channels
    if (facts.mean is None) != (facts.std is None):
        raise InputError("Give both the mean and the std, or neither, as in: --mean 0.5 --std 0.5")
    usual = IMAGENET | getattr(foreign.module, "pretrained_cfg", {}) if channels == 3 else _HALVES
    guesses = {"input_size": size, "mean": usual["mean"], "std": usual["std"]}
    assumed = {key: guess for key, guess in guesses.items() if getattr(facts, key) is None}
    given = Preprocessing.model_validate(facts.model_dump() | assumed)
    if not ({len(given.mean), len(given.std)} <= {1, 3} and min(given.std) > 0):
        raise InputError("The mean and std need 1 or 3 values, std above 0, as in: --mean 0.5 --std 0.5")
    mean, std = (values * 3 if len(values) == 1 else values for values in (given.mean, given.std))
    ways = [given.model_copy(update={"mean": mean, "std": std})]
    if len(given.mean) == len(given.std) == 1:
        ways = [*ways, given] if channels == 3 else [given]
    return [
        Inputs(
            partial(preprocess, preprocessing=way),
            (len(way.mean), way.input_size, way.input_size),
            way.model_dump(mode="json"),
            assumed,
        )
        for way in ways
    ]
