"""Which corruptions a model has met in training or calibration. A gain under those is not robustness."""

from collections.abc import Iterable

from robustbench_med.core.conditions import MODALITIES, SWEEP, parts_of

_FAMILIES = {
    "noise": ("noise", "dose"),
    "blur": ("blur", "pixelate", "defocus", "shake", "resolution"),
    "colour": ("brightness", "contrast", "gamma", "saturate", "underexposure", "overexposure", "haze"),
    "occlusion": ("snow", "frost", "spatter", "bubble", "stain", "characters", "corner"),
}


def is_seen(corruption: str, seen: Iterable[str]) -> bool:
    """Whether a corruption is among those seen, at any severity and with any benchmark's parameters.

    `A+B` is seen if either part is, and a model that has seen it has seen both.
    """
    return not set(_kinds(corruption)).isdisjoint(kind for name in seen for kind in _kinds(name))


def relatives(corruption: str, seen: Iterable[str]) -> list[str]:
    """The seen corruptions of the same family, which make this one a mild test even if it is unseen."""
    return [name for name in seen if _families(name) & _families(corruption)]


def _kinds(name: str) -> list[str]:
    """A corruption's parts without their benchmarks. A fault keeps its modality."""
    parts = ["gaussian_noise"] if name == SWEEP else parts_of(name)
    return [part if part.partition("/")[0] in MODALITIES else part.rpartition("/")[2] for part in parts]


def _families(name: str) -> set[str]:
    words = {word for kind in _kinds(name) for word in kind.rpartition("/")[2].split("_")}
    return {family for family, marks in _FAMILIES.items() if words.intersection(marks)}
