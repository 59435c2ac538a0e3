"""Finds the weights in a file that fit an architecture, and loads them strictly.

Training scripts nest their weights as they like, and may save several sets. So every tensor in the file gets
one dotted name, such as `state_dict.model.fc.bias`, and a set of weights is all the tensors below a prefix.
"""

import re
import shlex
import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from robustbench_med.core.caveats import caveat
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.references import Reference
from robustbench_med.models.foreign.spec import Facts, Foreign
from robustbench_med.models.networks.backbones import backbone_config, create_backbone, create_users_backbone
from robustbench_med.options.models import ForeignOptions

Weights = dict[str, Tensor]
_MARKER = 977  # a number of classes that no layer has by chance, to find the head by
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])", re.IGNORECASE)
_OF_TRAINING = re.compile(
    r"criterion|loss|metric|optimi[sz]er|scheduler|scaler|n_averaged|rng|callback", re.IGNORECASE
)
_SETTINGS = {
    "input_size": ("input_size", "img_size", "image_size"),
    "mean": ("mean",),
    "std": ("std",),
    "classes": ("classes", "class_names", "class_to_idx", "idx_to_class", "id2label"),
}
_DEEPEST = 6  # levels of nesting


def load(content: object, path: Path, options: ForeignOptions) -> Foreign:
    """Load the set of weights that fits, wherever it is nested and whatever its keys begin with."""
    tensors = dict(_flattened(content))
    if not tensors:
        held = listing(content) if isinstance(content, Mapping) else type(content).__name__
        raise InputError(f"{path} holds no weights, only: {held}. Give the file that does: --model FILE")
    if options.arch is None:
        raise InputError(
            f"{path} holds weights only. Name their network: --arch resnet50, --arch torchvision:resnet50 "
            "or --arch FILE.py:NAME"
        )
    probe = _build(options, _MARKER, channels=3).state_dict()
    prefixes = _best_prefixes(tensors, {name for name in probe if not name.endswith("num_batches_tracked")})
    prefix = _chosen(prefixes, tensors, options.weights, path)
    weights = _below(
        prefix, tensors, [other for other in prefixes if other != prefix and other.startswith(prefix)]
    )

    outputs, channels = _outputs_and_channels(probe, weights)
    module = _build(options, outputs, channels)
    _check_fit(module, weights, f"{path} does not fit {options.arch}")
    initial = module.state_dict()
    module.load_state_dict({name: weights.get(name, tensor) for name, tensor in initial.items()})

    taken = {prefix + name for name in initial}
    _say_what_was_taken(path, prefix, prefixes, [name for name in tensors if name not in taken])
    _check_settings(list(_settings(content, options)), path, options)
    if users_network := Reference.parse(options.arch):
        return Foreign(module, digest=users_network.load().digest)
    size = None
    if not options.arch.startswith("torchvision:") and backbone_config(options.arch).fixed_input_size:
        size = backbone_config(options.arch).input_size[-1]
    return Foreign(module, Facts(input_size=size, outputs="logits"), channels)


def _outputs_and_channels(probe: Mapping[str, Tensor], weights: Weights) -> tuple[int, int]:
    """The numbers of outputs and of input channels that stored weights are for.

    `probe` is of the same network with `_MARKER` outputs and three channels, which shows where to look.
    """
    pairs = [(probe[name], weights[name]) for name in probe if name in weights]
    pairs = [(built, stored) for built, stored in pairs if built.ndim == stored.ndim > 0]
    outputs = next((len(stored) for built, stored in pairs if len(built) == _MARKER), _MARKER)
    channels = next(
        (stored.shape[1] for built, stored in pairs if built.ndim == 4 and built.shape[1] == 3), 3
    )
    return outputs, channels


def _check_settings(unread: Sequence[tuple[str, str]], path: Path, options: ForeignOptions) -> None:
    """Assume no normalisation beside a file that seems to state one, and point out its other settings."""
    if not unread:
        return
    settings = "; ".join(f"{key} = {value}" for key, value in unread)
    found = f"{path.name} also holds {settings}. That is not read, since each program means its own by it."
    if not options.transform and any(key in ("mean", "std") for key, _ in unread):
        raise InputError(f"{found} Say what the model was trained with: --mean and --std, or --transform")
    caveat(found, "If the model was trained so, give --input-size, --mean, --std or --classes.")


def _flattened(content: object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Every tensor, under the keys that lead to it joined by dots. torch.compile's own key is dropped."""
    if isinstance(content, Tensor) and prefix:
        yield prefix[:-1].replace("_orig_mod.", ""), content
    elif isinstance(content, nn.Module):
        yield from _flattened(content.state_dict(), prefix, depth)
    elif isinstance(content, Mapping | list | tuple) and depth < _DEEPEST:
        for key, part in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _flattened(part, f"{prefix}{key}.", depth + 1)


def _settings(content: object, options: ForeignOptions, depth: int = 0) -> Iterator[tuple[str, str]]:
    """What a file seems to say of preprocessing and classes, where the user has not."""
    content = vars(content) if isinstance(content, Namespace) else content
    if not isinstance(content, Mapping) or depth == _DEEPEST:
        return
    for key, value in content.items():
        option = next((name for name, keys in _SETTINGS.items() if key in keys), None)
        if option and value is not None and getattr(options, option) is None:
            yield key, textwrap.shorten(str(value), 120)
        yield from _settings(value, options, depth + 1)


def _best_prefixes(tensors: Weights, wanted: Collection[str]) -> list[str]:
    """The prefixes below which the most of the wanted keys are."""
    counts: Counter[str] = Counter()
    for name in tensors:
        cuts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        counts.update(name[:cut] for cut in cuts if name[cut:] in wanted)
    most = max(counts.values(), default=0)
    return [prefix for prefix, count in counts.items() if count == most] or [""]


def _below(prefix: str, tensors: Weights, other_sets: Collection[str] = ()) -> Weights:
    """The tensors below a prefix, without it, leaving out those below the prefixes of other sets."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and not name.startswith(tuple(other_sets))
    }


def _chosen(prefixes: list[str], tensors: Weights, asked: str | None, path: Path) -> str:
    """The set that the user names, else the only one, else the averaged one, which timm loads too."""
    by_name = {_name(prefix): prefix for prefix in prefixes}
    if asked is not None:
        if asked not in by_name:
            advice = f"{path} has {listing(by_name)}. Try: --weights {min(by_name)}"
            raise unknown("set of weights", asked, by_name, advice)
        return by_name[asked]
    rivals = [prefix for prefix in prefixes if _AVERAGED.search(prefix)] or prefixes
    sets = []
    for prefix in rivals:
        sets.append(_below(prefix, tensors, [other for other in prefixes if not prefix.startswith(other)]))
    first, *others = sets
    if any(not torch.equal(other[name], first[name]) for other in others for name in first.keys() & other):
        raise InputError(
            f"{path} holds different sets of weights that fit: {listing(by_name)}. "
            f"Choose, as in: --weights {shlex.quote(_name(rivals[0]))}"
        )
    return rivals[0]


def _name(prefix: str) -> str:
    """What --weights calls the set below a prefix."""
    return prefix.removesuffix(".") or "top"


def _check_fit(module: nn.Module, weights: Weights, problem: str) -> None:
    """Refuse any mismatch. Keys beside the network's parts may be left out, unless they could be a layer."""
    ours, parts = module.state_dict(), dict(module.named_children())

    def may_be_left_out(name: str) -> bool:
        return name.partition(".")[0] not in parts and bool(
            weights[name].ndim == 0 or _OF_TRAINING.search(name)
        )

    faults = {
        "missing": [
            name for name in ours if name not in weights and not name.endswith("num_batches_tracked")
        ],
        "unexpected": [name for name in weights if name not in ours and not may_be_left_out(name)],
        "of another shape": [
            name for name in ours if name in weights and ours[name].shape != weights[name].shape
        ],
    }
    if any(faults.values()):
        named = "; ".join(f"{kind}: {listing(names, 6)}" for kind, names in faults.items() if names)
        raise InputError(
            f"{problem}. Keys {named}. Check --arch, or build it yourself: --model file.py:function"
        )


def _say_what_was_taken(path: Path, prefix: str, prefixes: list[str], left: list[str]) -> None:
    rivals = [other for other in prefixes if other != prefix]
    if rivals:
        kind = "averaged (EMA) weights" if _AVERAGED.search(prefix) else "weights"
        others = listing(map(_name, rivals))
        caveat(
            f"{path.name}: using the {kind} in {_name(prefix)}, not those in {others}.",
            f"For those: --weights {_name(rivals[0])}",
        )
    elif prefix:
        note(f"{path}: using the weights in {_name(prefix)}.")
    left = [name for name in left if not name.startswith(tuple(rivals))]
    if of_training := [name for name in left if _OF_TRAINING.search(name)]:
        note(f"{path}: left out, as a part of training: {listing(sorted(of_training, key=len), 4)}.")
    if unknown_parts := [name for name in left if name not in of_training]:
        caveat(
            f"{path.name}: left out {listing(unknown_parts, 6)}.",
            "If the model uses that, give --model file.py:function.",
        )


def _build(options: ForeignOptions, outputs: int, channels: int) -> nn.Module:
    """The network that --arch names, with fresh weights."""
    if users_network := Reference.parse(options.arch):
        return create_users_backbone(users_network, outputs)[0]
    library, _, name = (options.arch or "").rpartition(":")
    if library != "torchvision":
        size = options.input_size or backbone_config(options.arch or "").input_size[-1]
        return create_backbone(name, size, pretrained=False, channels=channels, num_classes=outputs)
    import torchvision  # here, because it takes as long to load as torch

    names = torchvision.models.list_models(torchvision.models)
    if name not in names:
        raise unknown("torchvision model", name, names)
    # These two rescale their input only when built with ImageNet's weights, which a state dict does not show.
    if name in ("inception_v3", "googlenet"):
        raise InputError(
            f"torchvision's {name} has settings that its weights do not show. Use file.py:function."
        )
    built: nn.Module = torchvision.models.get_model(name, num_classes=outputs)
    return built.eval()
