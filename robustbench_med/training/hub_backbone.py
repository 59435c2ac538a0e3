"""What a recipe means by a backbone from the hub, and by `freeze`."""

import re

from robustbench_med.core.errors import InputError
from robustbench_med.core.references import Reference
from robustbench_med.formats.architecture import HubArchitecture, PlainArchitecture
from robustbench_med.models.foundation.encoders import without_code
from robustbench_med.models.foundation.files import HUB, ModelFiles, is_hub_model
from robustbench_med.models.foundation.preprocessing import own_preprocessing
from robustbench_med.models.networks.backbones import backbone_config

FINE_TUNING_RATE = 5e-5  # the usual default, 40 times this, would undo a transformer's pretraining
# The keys that a probe has a use for, beside those of `robust`. It refuses any other.
PROBE_KEYS = (
    *("method", "backbone", "freeze", "pretrained", "input_size", "batch_size"),
    *("select", "class_weights", "train_fraction"),
)
_OF_THE_OLD_HEAD = ("id2label", "label2id", "label_names", "label_descriptions")


def hub_files(backbone: str, freeze: bool) -> ModelFiles | None:
    """The files of a recipe's backbone, if it is read from any. A frozen one of timm's is on the hub too."""
    if is_hub_model(backbone):
        return ModelFiles.at(backbone)
    if not freeze:
        return None
    if Reference.parse(backbone):
        raise InputError(
            f"freeze takes a timm or transformers model: {HUB}ID, a folder, or timm's name. In a network of "
            "your own, freeze the layers with requires_grad_(False)."
        )
    repository = backbone_config(backbone).hf_hub_id
    if not repository:
        raise InputError(f"timm has no weights for {backbone} on the hub, so there is nothing to freeze.")
    return ModelFiles(HUB + repository)


def check_whole_patches(files: ModelFiles, input_size: int) -> None:
    """Refuse a size at which a transformer would silently leave out the right and the bottom of an image."""
    config = files.config
    in_timms_name = re.search(r"_patch([0-9]+)", config.get("architecture", ""))
    patch = int(in_timms_name[1]) if in_timms_name else config.get("vision_config", config).get("patch_size")
    if isinstance(patch, int) and input_size % patch and input_size != own_preprocessing(files).input_size:
        raise InputError(
            f"{files.name} reads patches of {patch} px, so at an input size of {input_size} it would not see "
            f"the image's last {input_size % patch} rows and columns. Leave out the input size, or give a "
            f"multiple of {patch}, such as {input_size + patch - input_size % patch}."
        )


def hub_architecture(
    files: ModelFiles, plain: PlainArchitecture, input_size: int | None, *, freeze: bool, pretrained: bool
) -> HubArchitecture:
    """The network on a hub model.

    Args:
        files: that model's.
        plain: what the recipe would build on a backbone of timm's.
        input_size: the recipe's; None for the model's own.
        freeze: whether it is a probe.
        pretrained: whether it starts from that model's weights.
    """
    config = {key: value for key, value in without_code(files.config).items() if key not in _OF_THE_OLD_HEAD}
    return HubArchitecture(
        backbone=files.name,
        source=files.source,
        input_size=input_size or own_preprocessing(files).input_size,
        outputs=plain.outputs,
        dropout=0.0 if freeze else plain.dropout,
        cosine_scale=None if freeze else plain.cosine_scale,
        config={} if freeze else config,
        frozen_digest=files.digest() if freeze else None,
        initial_digest=None if freeze else files.digest(with_weights=pretrained),
    )
