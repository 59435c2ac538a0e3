"""Which corruptions a model has met in training or calibration. A gain under those is not robustness."""

from collections.abc import Iterable

from robustbench_med.core.conditions import SWEEP

_FAMILIES = {
    "noise": ("noise",),
    "blur": ("blur", "pixelate"),
    "colour": ("brightness", "contrast", "gamma", "saturate"),
    "occlusion": ("snow", "frost", "spatter", "bubble", "stain", "characters", "corner"),
}


def is_seen(corruption: str, seen: Iterable[str]) -> bool:
    """Whether a corruption is among those seen, at any severity and with any benchmark's parameters."""
    return _kind(corruption) in map(_kind, seen)


def relatives(corruption: str, seen: Iterable[str]) -> list[str]:
    """The seen corruptions of the same family, which make this one a mild test even if it is unseen."""
    return [name for name in seen if _families(name) & _families(corruption)]


def _kind(name: str) -> str:
    return "gaussian_noise" if name == SWEEP else name.rpartition("/")[2]


def _families(name: str) -> set[str]:
    words = set(_kind(name).split("_"))
    return {family for family, marks in _FAMILIES.items() if words.intersection(marks)}
