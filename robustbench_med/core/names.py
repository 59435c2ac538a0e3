"""The names of the built-in corruptions and methods, so that a slip is refused before torch is loaded."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

from robustbench_med.core.conditions import CLEAN, SWEEP, match_corruption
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
IMAGENET_C = (
    *(
        "gaussian_noise",
        "shot_noise",
        "impulse_noise",
        "defocus_blur",
        "glass_blur",
        "motion_blur",
        "zoom_blur",
    ),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
IMAGENET_C_EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")


@cache
def medmnist_c_levels() -> dict[str, dict[str, list[Any]]]:
    """MedMNIST-C's parameters, by dataset and corruption."""
    return package_toml("robustbench_med", "corruptions/medmnist_c.toml")


def medmnist_c_lists() -> dict[str, list[str]]:
    """Each MedMNIST dataset's corruptions, as `dataset/name`."""
    return {
        dataset: [f"{dataset}/{name}" for name in table] for dataset, table in medmnist_c_levels().items()
    }


def built_in_corruptions() -> list[str]:
    return [
        *IMAGENET_C,
        *IMAGENET_C_EXTRA,
        *(name for names in medmnist_c_lists().values() for name in names),
    ]


def full_name(name: str, known: Collection[str]) -> str:
    """The known corruption that a user means, or an error that suggests the nearest name, long or short."""
    if found := match_corruption(name, known):
        return found
    short = [each.rpartition("_")[0] for each in known if "_" in each]
    unique = (each for each in short if short.count(each) == 1)
    raise unknown("corruption", name, [*known, *unique], "`robustmed list corruptions` gives the names.")


def check_corruptions(names: Iterable[str]) -> None:
    """Refuse what is no built-in corruption."""
    for name in names:
        if name not in (CLEAN.corruption, SWEEP):
            full_name(name, built_in_corruptions())


def check_method(name_or_file: str) -> None:
    """Refuse what is neither a method nor a recipe's file."""
    if not is_toml(name_or_file) and name_or_file not in (known := [*METHODS, *PRESETS]):
        raise unknown("method", name_or_file, known)
