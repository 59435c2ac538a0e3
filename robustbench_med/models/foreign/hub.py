"""timm and transformers image classifiers, from the Hugging Face hub or a folder in its layout."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from torch import Tensor

from robustbench_med.compute.pixels import as_picture, luminance
from robustbench_med.core.errors import InputError, first_line, listing, needs_extra
from robustbench_med.core.storage import digest
from robustbench_med.models.foreign.spec import Facts, Foreign


def load(source: str) -> Foreign:
    """Load the model in float32, whatever it was saved in, so that --precision decides."""
    try:
        config = _json(source, "config.json")
        wrapped = config.get("model_type") == "timm_wrapper"
        return _timm(source) if "architecture" in config and not wrapped else _transformers(source, wrapped)
    except InputError:
        raise
    except Exception as error:  # three libraries and the network, with no base class in common
        raise InputError(f"Could not load the model {source}: {first_line(error)}") from error


def _name_and_revision(source: str) -> tuple[str, str | None]:
    """The repository and revision of `hf-hub:ID@REVISION`. A folder is its own name, and has no revision."""
    if not source.startswith("hf-hub:"):
        return source, None
    repository, _, revision = source.removeprefix("hf-hub:").partition("@")
    return repository, revision or None


def _json(source: str, name: str) -> dict[str, Any]:
    if source.startswith("hf-hub:"):
        repository, revision = _name_and_revision(source)
        path = Path(hf_hub_download(repository, name, revision=revision))
    else:
        path = Path(source, name)
    if not path.is_file():
        raise InputError(
            f"{source} is a folder with no {name}. Give a model's file, or a timm or transformers folder."
        )
    return dict(json.loads(path.read_bytes()))


def _timm(source: str) -> Foreign:
    import timm

    module = timm.create_model(
        source if source.startswith("hf-hub:") else f"local-dir:{source}", pretrained=True
    )
    config: Any = module.pretrained_cfg
    names = config.get("label_names")
    facts = Facts(
        input_size=config["input_size"][-1],
        mean=config["mean"],
        std=config["std"],
        classes=[names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names,  # type: ignore[arg-type]
        outputs="logits",
    )
    settings, channels = timm.data.config.resolve_model_data_config(module), config["input_size"][0]
    return Foreign(
        module.float(),
        facts,
        channels,
        processor=partial(_transformed, timm.data.transforms_factory.create_transform(**settings), channels),
        processor_name="timm's, with {crop_mode} crop_pct {crop_pct} and {interpolation} resizing".format(
            **settings
        ),
    )


def _transformed(transform: Callable[[Image.Image], Tensor], channels: int, images: Tensor) -> Tensor:
    """What timm's own validation transform makes of uint8 images. It runs on the host, image by image."""
    pictures = (as_picture(image).convert("L" if channels == 1 else "RGB") for image in images.cpu().numpy())
    return torch.stack([transform(picture) for picture in pictures]).to(images.device)


def _transformers(source: str, wraps_timm: bool) -> Foreign:
    with needs_extra("transformers", "A transformers model"):
        from transformers import AutoImageProcessor, AutoModelForImageClassification

    name, revision = _name_and_revision(source)
    module, report = AutoModelForImageClassification.from_pretrained(
        name, revision=revision or "main", output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{source} is not a whole classifier. Keys missing: {listing(missing, 6)}.")
    names = tuple(label for _, label in sorted(module.config.id2label.items()))
    facts: dict[str, Any] = {"outputs": "logits", "classes": None if names[0] == "LABEL_0" else names}
    foreign = Foreign(module.float(), Facts(**facts), getattr(module.config, "num_channels", 3))
    if not (wraps_timm or source.startswith("hf-hub:") or Path(source, "preprocessor_config.json").exists()):
        return foreign
    processor = AutoImageProcessor.from_pretrained(name, revision=revision or "main", trust_remote_code=False)
    settings = json.loads(processor.to_json_string())
    return replace(
        foreign,
        facts=Facts(**facts | _preprocessing(settings)),
        digest=digest(settings),
        processor=partial(_processed, processor, foreign.channels),
    )


def _processed(processor: Any, channels: int, images: Tensor) -> Tensor:
    """What the processor makes of uint8 images. Only one on torchvision can leave them on their device."""
    images = luminance(images) if channels < images.shape[1] else images.expand(-1, channels, -1, -1)
    if getattr(processor, "backend", None) == "torchvision":
        inputs = processor(images=list(images), input_data_format="channels_first", return_tensors="pt")
    else:
        inputs = processor(images=list(map(as_picture, images.cpu().numpy())), return_tensors="pt")
    pixels: Tensor = inputs["pixel_values"]
    return pixels.to(images.device)


def _preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """A processor's size, mean and deviation on the 0–1 scale, for a user who overrides one of them."""
    if timm_config := config.get("data_config"):
        return {
            "input_size": timm_config["input_size"][-1],
            "mean": timm_config["mean"],
            "std": timm_config["std"],
        }
    size = config.get("crop_size" if config.get("do_center_crop") else "size")
    unit = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    normalises = config.get("do_normalize", True)
    mean, std = (config.get("image_mean"), config.get("image_std")) if normalises else ([0] * 3, [1] * 3)
    return {
        "input_size": size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size,
        "mean": mean and [value / unit for value in mean],
        "std": std and [value / unit for value in std],
    }
