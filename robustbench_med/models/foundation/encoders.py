"""A timm or transformers model as an encoder: from N×C×S×S inputs to N×width features."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_med.core.errors import InputError, first_line, listing, needs_extra
from robustbench_med.formats.architecture import HubArchitecture
from robustbench_med.models.foundation.files import ModelFiles, is_timms

# A config's keys that can name code to fetch and run. So can those that begin with `_`.
_UNSAFE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config")


class TransformersEncoder(nn.Module):
    """The pooled features of a transformers model; of a CLIP-like one, those of its vision model.

    A pooler that is a dense layer, as ViT's, is left out: most checkpoints lack it or never trained it. A
    model without a pooler gives its class token or, if it has none, the mean over its positions.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        if hasattr(getattr(self.model, "pooler", None), "dense"):
            self.model.pooler = None
        if hasattr(self.model.config, "mask_ratio"):  # a masked autoencoder would hide random patches
            self.model.config.mask_ratio = 0.0
        self.has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.model(pixel_values=inputs, return_dict=True)
        pooled: Tensor | None = outputs.get("pooler_output")
        if pooled is not None:
            return pooled.flatten(1)
        states: Tensor = outputs.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.has_class_token else states.mean(1)


def create_encoder(
    architecture: HubArchitecture, channels: int, *, pretrained: bool
) -> tuple[nn.Module, int]:
    """An encoder in eval mode and in float32, tried at its input size, and the number of its features.

    Args:
        architecture: names the model, and its input size.
        channels: of its inputs.
        pretrained: read the model's files. Without that, it is built from the architecture's config alone.
    """
    files, size = ModelFiles(architecture.source), architecture.input_size
    config = files.config if pretrained else architecture.config
    folder = files.complete_folder() if pretrained else None
    with loading(files.source):
        encoder = _timm(config, folder, size) if is_timms(config) else _transformers(config, folder)
    try:
        with torch.no_grad():
            features = encoder.float().eval()(torch.zeros(1, channels, size, size))
    except (RuntimeError, AssertionError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(
            f"The backbone {files.name} does not run on images of {size} px ({first_line(error)}). "
            "Leave out --input-size, or try another --backbone."
        ) from error
    return encoder, features.shape[1]


@contextmanager
def loading(source: str) -> Iterator[None]:
    """Turn a library's failure to load a model into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # three libraries and the network, with no base class in common
        raise InputError(f"Could not load the model {source}: {first_line(error)}") from error


def without_code(config: Any) -> Any:
    """A config without the keys by which transformers would fetch and run code, at any depth."""
    if not isinstance(config, dict):
        return config
    return {
        key: without_code(value)
        for key, value in config.items()
        if not key.startswith("_") and key not in _UNSAFE_KEYS
    }


def pretrained_model(
    name: str | Path, revision: str | None = None, auto_class: str = "AutoModel"
) -> tuple[Any, list[str]]:
    """A transformers model, and the names of the weights that its files lack.

    Args:
        name: its repository on the hub, or its folder.
        revision: of that repository.
        auto_class: the class of transformers that builds it. The default has no head for a task.
    """
    with needs_extra("transformers", "A transformers model"):
        import transformers
        from transformers.utils import logging

    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # or it lists the head's weights as unexpected
    logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, auto_class).from_pretrained(
            name, revision=revision or "main", output_loading_info=True, trust_remote_code=False
        )
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()
    return model, sorted(report["missing_keys"])


def _transformers(config: dict[str, Any], folder: Path | None) -> nn.Module:
    if folder:
        model, missing = pretrained_model(folder)
        if needed := [key for key in missing if "pooler.dense" not in key and "mask_token" not in key]:
            raise InputError(f"The model's files lack some of its weights: {listing(needed, 6)}.")
        return TransformersEncoder(model)
    with needs_extra("transformers", "A transformers model"):
        from transformers import AutoConfig, AutoModel

    settings = AutoConfig.for_model(**without_code(config))
    return TransformersEncoder(AutoModel.from_config(settings, trust_remote_code=False))


def _timm(config: dict[str, Any], folder: Path | None, input_size: int) -> nn.Module:
    import timm

    published = config.get("pretrained_cfg", config)
    options: dict[str, Any] = {"num_classes": 0}
    if published.get("fixed_input_size") and published["input_size"][-1] != input_size:
        options["img_size"] = input_size
    if folder:
        return timm.create_model(f"local-dir:{folder}", pretrained=True, **options)
    if not timm.is_model(config["architecture"]):
        raise InputError(f"This timm has no {config['architecture']}. Upgrade it: pip install -U timm")
    shape = {key: published[key] for key in ("input_size", "fixed_input_size") if key in published}
    return timm.create_model(
        config["architecture"], pretrained_cfg_overlay=shape, **(config.get("model_args") or {}) | options
    )
