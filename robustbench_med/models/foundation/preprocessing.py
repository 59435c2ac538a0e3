"""Reads how a hub model wants its images, in a form that a checkpoint can store and a GPU can apply."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from robustbench_med.compute.pixels import as_picture
from robustbench_med.core.errors import InputError, first_line, needs_extra
from robustbench_med.formats.architecture import Preprocessing
from robustbench_med.models.classifier import preprocess
from robustbench_med.models.foundation.files import ModelFiles, is_timms

Pipeline = Callable[[Image.Image], Tensor]
_TOLERANCE = 1 / 255  # of the mean difference between two ways to prepare an image, on a scale of 0 to 1


def own_preprocessing(files: ModelFiles, input_size: int | None = None) -> Preprocessing:
    """The size, crop, interpolation and normalisation that a model is published with.

    They are checked against the library's own pipeline, which may have steps that its settings do not show.

    Args:
        files: the model's.
        input_size: another side for the network's input, in pixels. The crop keeps its share of the image.
    """
    try:
        own, pipeline = _of_timm(files) if is_timms(files.config) else _of_transformers(files)
        is_reproduced = _is_reproduced(own, pipeline)
    except InputError:
        raise
    except Exception as error:  # two libraries, with no base class in common
        raise InputError(
            f"Could not read the preprocessing of {files.source}: {first_line(error)}"
        ) from error
    if not is_reproduced:
        raise InputError(
            f"The image processor of {files.source} does more than resize, crop and normalise, so it cannot "
            "be a backbone as it is. Wrap it in a network of your own: --backbone FILE.py:NAME"
        )
    if input_size is None:
        return own
    assert own.resize is not None
    resize = round(own.resize * input_size / own.input_size)
    return own.model_copy(update={"input_size": input_size, "resize": resize})


def _of_timm(files: ModelFiles) -> tuple[Preprocessing, Pipeline]:
    from timm.data.config import resolve_data_config
    from timm.data.transforms_factory import create_transform

    config = files.config
    settings = resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
    size = settings["input_size"][-1]
    own = Preprocessing(
        input_size=size,
        mean=settings["mean"],
        std=settings["std"],
        resize=int(size / settings["crop_pct"]),
        interpolation=settings["interpolation"],
    )
    return own, create_transform(**settings)


def _of_transformers(files: ModelFiles) -> tuple[Preprocessing, Pipeline]:
    with needs_extra("transformers", "A transformers model"):
        from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(files.settings_folder(), trust_remote_code=False)
    settings = processor.to_dict()
    size = resize = _side(settings["size"])
    if settings.get("do_center_crop"):
        size = _side(settings["crop_size"])
    elif settings.get("crop_pct") and size < 384:  # ConvNeXt's rule, which ResNet and RegNet share
        resize = int(size / settings["crop_pct"])
    mean, std = mean_and_std(settings)
    own = Preprocessing.model_validate(
        {
            "input_size": size,
            "mean": mean,
            "std": std,
            "resize": resize,
            "interpolation": Image.Resampling(settings["resample"]).name.lower(),
        }
    )
    return own, lambda picture: processor(images=[picture], return_tensors="pt")["pixel_values"][0]


def mean_and_std(settings: dict[str, Any]) -> tuple[list[float] | None, list[float] | None]:
    """The mean and the deviation of a transformers image processor, for pixels on a scale of 0 to 1.

    Example:
        >>> mean_and_std({"do_rescale": False, "image_mean": [127.5], "image_std": [51]})
        ([0.5], [0.2])
    """
    unit = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1)
    normalises = settings.get("do_normalize", True)
    mean, std = (settings.get("image_mean"), settings.get("image_std")) if normalises else ([0] * 3, [1] * 3)
    if not (mean and std):
        return None, None
    return [value / unit for value in mean], [value / unit for value in std]


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]


def _is_reproduced(preprocessing: Preprocessing, pipeline: Pipeline) -> bool:
    """Whether `preprocess` makes of a trial image what the library's pipeline does, but for rounding."""
    image = _trial_image()[: len(preprocessing.mean)]
    ours, theirs = preprocess(image[None], preprocessing)[0], pipeline(as_picture(image.numpy()))
    if ours.shape != theirs.shape:
        return False
    in_pixel_values = (ours - theirs).abs().mean((1, 2)) * torch.tensor(preprocessing.std)
    return bool(in_pixel_values.max() < _TOLERANCE)


@cache
def _trial_image() -> Tensor:
    """Noise, in which any other crop, interpolation or order of the channels shows."""
    return torch.randint(256, (3, 96, 96), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
