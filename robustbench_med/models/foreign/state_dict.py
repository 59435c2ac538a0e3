"""Loads a state dict, strictly, into a timm or torchvision architecture."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.models.backbones import backbone_config, create_backbone
from robustbench_med.models.foreign.spec import Facts, Foreign, ForeignOptions

_NESTS = ("state_dict", "model", "model_state_dict")
_PREFIXES = ("module.", "model.")
_MARKER = 977  # a number of classes that no layer has by chance, to find the head by


def load(content: object, path: Path, options: ForeignOptions) -> Foreign:
    weights = _weights(content, path)
    if options.arch is None:
        raise InputError(
            f"{path} holds weights only. Name their network: --arch resnet50, or torchvision:resnet50."
        )
    shapes = {name: w.shape for name, w in _build(options, _MARKER, 3).state_dict().items()}
    weights = _unwrapped(weights, set(shapes))
    shared = [name for name in shapes if name in weights and weights[name].ndim == len(shapes[name]) > 0]
    outputs = next((len(weights[name]) for name in shared if shapes[name][0] == _MARKER), _MARKER)
    channels = next(
        (weights[name].shape[1] for name in shared if len(shapes[name]) == 4 and shapes[name][1] == 3), 3
    )
    module = _build(options, outputs, channels)

    ours = module.state_dict()
    faults = {
        "missing": [
            name for name in ours if name not in weights and not name.endswith("num_batches_tracked")
        ],
        "unexpected": [name for name in weights if name not in ours],
        "of another shape": [
            name for name in ours if name in weights and ours[name].shape != weights[name].shape
        ],
    }
    if any(faults.values()):
        named = "; ".join(f"{kind}: {listing(names, 6)}" for kind, names in faults.items() if names)
        raise InputError(
            f"{path} does not fit {options.arch}. Keys {named}. Check --arch, or use file.py:function."
        )
    module.load_state_dict(ours | weights)
    fixed = not options.arch.startswith("torchvision:") and backbone_config(options.arch).fixed_input_size
    size = backbone_config(options.arch).input_size[-1] if fixed else None
    return Foreign(module, Facts(input_size=size, outputs="logits"), channels)


def _weights(content: object, path: Path) -> dict[str, Tensor]:
    while isinstance(content, Mapping) and (
        nests := [key for key in _NESTS if isinstance(content.get(key), Mapping | nn.Module)]
    ):
        content = content[nests[0]]
    if isinstance(content, nn.Module):
        content = content.state_dict()
    if not (
        isinstance(content, Mapping) and content and all(isinstance(w, Tensor) for w in content.values())
    ):
        held = listing(content) if isinstance(content, Mapping) else type(content).__name__
        raise InputError(f"{path} has no state dict at its top or under {listing(_NESTS)}. It holds: {held}.")
    return {
        ".".join(part for part in name.split(".") if part != "_orig_mod"): w for name, w in content.items()
    }


def _unwrapped(weights: dict[str, Tensor], wanted: set[str]) -> dict[str, Tensor]:
    """Take off wrappers' prefixes for as long as no key is one that the network has."""
    while not wanted & set(weights) and (
        prefix := next((p for p in _PREFIXES if any(n.startswith(p) for n in weights)), None)
    ):
        weights = {name.removeprefix(prefix): w for name, w in weights.items()}
    return weights


def _build(options: ForeignOptions, outputs: int, channels: int) -> nn.Module:
    library, _, name = (options.arch or "").rpartition(":")
    if library != "torchvision":
        size = options.input_size or backbone_config(options.arch or "").input_size[-1]
        return create_backbone(name, size, pretrained=False, channels=channels, num_classes=outputs)
    import torchvision  # here, because it takes as long to load as torch

    if name not in (names := torchvision.models.list_models(torchvision.models)):
        raise unknown("torchvision model", name, names)
    # These two rescale their input only when built with ImageNet's weights, which a state dict does not show.
    if name in ("inception_v3", "googlenet"):
        raise InputError(
            f"torchvision's {name} has settings that its weights do not show. Use file.py:function."
        )
    built: nn.Module = torchvision.models.get_model(name, num_classes=outputs)
    return built
