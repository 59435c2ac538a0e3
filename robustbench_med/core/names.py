"""The names of the built-in corruptions and methods, so that a slip is refused before torch is loaded."""

from collections.abc import Collection, Iterable
from functools import cache
from itertools import chain
from typing import Any

from robustbench_med.core.conditions import CLEAN, SWEEP, match_corruption, without_last_word
from robustbench_med.core.errors import unknown
from robustbench_med.core.storage import is_toml, package_toml

METHODS = ("baseline", "bgdb", "cl", "diffmic", "mtl", "simplex")
PRESETS: dict[str, dict[str, Any]] = {  # names for the baseline with one piece changed
    **{loss: {"loss": loss} for loss in ("focal", "label-smoothing", "ldam", "logit-adjustment", "ohem")},
    "augmix": {"augmix": True},
    "balanced-sampling": {"balanced_sampling": True},
    "class-weights": {"class_weights": True},
    "mixup": {"mixup": 0.2},
}
IMAGENET_C = (  # the 15 common corruptions, in the published order
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "snow",
    "frost",
    "fog",
    "brightness",
    "contrast",
    "elastic_transform",
    "pixelate",
    "jpeg_compression",
)
IMAGENET_C_EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")


@cache
def medmnist_c_levels() -> dict[str, dict[str, list[Any]]]:
    """MedMNIST-C's parameters at severities 1 to 5, by dataset and corruption."""
    return package_toml("robustbench_med", "corruptions/medmnist_c/levels.toml")


def medmnist_c_lists() -> dict[str, list[str]]:
    """Each MedMNIST dataset's corruptions, as `dataset/name`."""
    return {
        dataset: [f"{dataset}/{name}" for name in table] for dataset, table in medmnist_c_levels().items()
    }


def built_in_corruptions() -> list[str]:
    """The names of all of ImageNet-C's and MedMNIST-C's corruptions."""
    return [*IMAGENET_C, *IMAGENET_C_EXTRA, *chain.from_iterable(medmnist_c_lists().values())]


def full_name(name: str, known: Collection[str]) -> str:
    """The known corruption that a user means, or an error that suggests the nearest name, long or short.

    Example:
        >>> full_name("jpeg", built_in_corruptions())
        'jpeg_compression'
    """
    if found := match_corruption(name, known):
        return found
    short_names = [without_last_word(full) for full in known if "_" in full]
    unambiguous = [short for short in short_names if short_names.count(short) == 1]
    raise unknown("corruption", name, [*known, *unambiguous], "`robustmed list corruptions` gives the names.")


def check_corruptions(names: Iterable[str]) -> None:
    """Refuse what is no built-in corruption."""
    for name in names:
        if name not in (CLEAN.corruption, SWEEP):
            full_name(name, built_in_corruptions())


def check_method(name_or_file: str) -> None:
    """Refuse what is neither a method nor a recipe's file."""
    known = [*METHODS, *PRESETS]
    if not is_toml(name_or_file) and name_or_file not in known:
        raise unknown("method", name_or_file, known)
