"""timm and transformers image classifiers, from the Hugging Face hub or a folder in its layout."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from robustbench_med.compute.pixels import as_picture, luminance
from robustbench_med.core.errors import InputError, listing, needs_extra
from robustbench_med.core.storage import digest
from robustbench_med.models.checkpoint import weights_digest
from robustbench_med.models.foreign.spec import Facts, Foreign
from robustbench_med.models.foundation.encoders import loading, pretrained_model
from robustbench_med.models.foundation.files import ModelFiles, is_timms, name_and_revision
from robustbench_med.models.foundation.preprocessing import mean_and_std
from robustbench_med.models.foundation.prompts import read_prompts
from robustbench_med.models.foundation.zero_shot import ZeroShot, is_clip_like


def load(source: str) -> Foreign:
    """Load the model in float32, whatever it was saved in, so that --precision decides."""
    if not (source.startswith("hf-hub:") or Path(source, "config.json").is_file()):
        raise InputError(
            f"{source} is a folder with no config.json. Give a model's file, or a timm or transformers "
            "folder."
        )
    with loading(source):
        config = ModelFiles.at(source).config
        wrapped = config.get("model_type") == "timm_wrapper"
        return _timm(source) if is_timms(config) and not wrapped else _transformers(source, wrapped)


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
    module, missing = pretrained_model(*name_and_revision(source), "AutoModelForImageClassification")
    if missing:
        raise InputError(
            f"{source} is not a whole classifier. Keys missing: {listing(missing, 6)}. Fit a head on it with "
            "`robustmed train baseline --backbone`, or give a CLIP-like model --prompts."
        )
    names = tuple(label for _, label in sorted(module.config.id2label.items()))
    facts: dict[str, Any] = {"outputs": "logits", "classes": None if names[0] == "LABEL_0" else names}
    foreign = Foreign(module.float(), Facts(**facts), getattr(module.config, "num_channels", 3))
    if not (wraps_timm or source.startswith("hf-hub:") or Path(source, "preprocessor_config.json").exists()):
        return foreign
    return _with_processor(foreign, source)


def load_zero_shot(source: str, prompts_file: Path) -> Foreign:
    """Load a CLIP-like model as a classifier of the classes that a file describes."""
    prompts = read_prompts(prompts_file)
    with needs_extra("transformers", "--prompts"):
        from transformers import AutoTokenizer

    name, revision = name_and_revision(source)
    with loading(source):
        has_text_model = "text_config" in ModelFiles.at(source).config
        model, missing = pretrained_model(name, revision) if has_text_model else (None, [])
        if model is None or not is_clip_like(model):
            raise InputError(
                f"{source} is no CLIP-like model of transformers, with a text and an image encoder. "
                "Leave out --prompts."
            )
        if missing:
            raise InputError(f"The files of {source} lack some of its weights: {listing(missing, 6)}.")
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision or "main", trust_remote_code=False)
        text_weights = weights_digest(model.text_model.state_dict())
        module = ZeroShot(model, tokenizer, prompts)
        facts = Facts(outputs="logits", classes=tuple(prompts))
        foreign = _with_processor(Foreign(module, facts, prompts=prompts), source)
    return replace(
        foreign, digest=digest(foreign.digest, text_weights, module.tokens), needs_softmax=not module.has_bias
    )


def _with_processor(foreign: Foreign, source: str) -> Foreign:
    """A transformers model with its own image processor."""
    from transformers import AutoImageProcessor

    name, revision = name_and_revision(source)
    processor = AutoImageProcessor.from_pretrained(name, revision=revision or "main", trust_remote_code=False)
    settings = json.loads(processor.to_json_string())
    return replace(
        foreign,
        facts=Facts(**foreign.facts.model_dump() | _preprocessing(settings)),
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
    mean, std = mean_and_std(config)
    return {
        "input_size": size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size,
        "mean": mean,
        "std": std,
    }
