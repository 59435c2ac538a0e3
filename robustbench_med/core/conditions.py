"""The names of what is done to images: conditions, corruptions, faults and the Gaussian sweep."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from robustbench_med.core.errors import unknown

SWEEP = "gaussian_sweep"  # the corruption whose severity is σ
THEN = "+"  # joins the names of corruptions that are applied one after the other
MODALITIES = ("camera", "pathology", "xray", "ct", "mri", "ultrasound")  # as in `camera/defocus`
_WITH_SCALE = re.compile(r"(?P<key>.+? \S+) \(from (?P<harmless>\S+) (?P<unit>.+)\)")
_SMALLEST_FOR_BLUR = 64  # pixels


def number_text(level: float) -> str:
    """A severity or a level as it is shown, with enough digits to tell close levels apart."""
    return f"{level:.10g}"


@dataclass(frozen=True)
class Scale:
    """What the levels of an acquisition fault mean.

    Attributes:
        unit: worded to follow a number, as "stops" or "% of the side".
        harmless: the level that changes nothing, and the lowest that there is.
    """

    unit: str
    harmless: float = 0.0

    @property
    def heading(self) -> str:
        """The unit where no number stands before it, as on an axis: "stops", "share of the signal"."""
        return f"share {self.unit}" if self.unit.startswith("of ") else self.unit

    def with_unit(self, *levels: float) -> str:
        """One or more levels in words.

        Example:
            >>> Scale("stops").with_unit(0.5, 2), Scale("stops").with_unit(1)
            ('0.5, 2 stops', '1 stop')
            >>> Scale("% of the side").with_unit(1.5)
            '1.5% of the side'
        """
        unit = re.sub(r"^(stop|degree)s\b", r"\1", self.unit) if levels == (1,) else self.unit
        return ", ".join(map(number_text, levels)) + ("" if unit.startswith(("%", "°", "×")) else " ") + unit


class Condition(NamedTuple):
    """Clean images, or one corruption at one severity. An acquisition fault's severity is its level.

    Example:
        >>> condition = Condition("dermamnist/pixelate", 3)
        >>> str(condition), condition.benchmark
        ('dermamnist/pixelate 3', 'dermamnist')
        >>> str(Condition.of("camera/underexposure", 1.5, Scale("stops")))
        'camera/underexposure 1.5 stops'
    """

    corruption: str
    severity: int | float  # 1 to 5; a fault's level; σ for the Gaussian sweep; 0 for clean images

    @staticmethod
    def of(corruption: str, severity: float, scale: Scale | None = None) -> "Condition":
        """The condition of a severity that was read as a float: 3.0 becomes 3, but σ stays a float.

        Args:
            scale: for an acquisition fault, what its level means.
        """
        whole = float(severity).is_integer() and corruption != SWEEP
        number = int(severity) if whole else float(severity)
        if scale is None:
            return Condition(corruption, number)
        condition = _OfAFault(corruption, number)
        condition.known_scale = scale
        return condition

    def scaled(self, scales: Mapping[str, Scale]) -> "Condition":
        """The same condition, with its scale if it is of one of these faults."""
        return Condition.of(*self, scales[self.corruption]) if self.corruption in scales else self

    @property
    def scale(self) -> Scale | None:
        """What a fault's level means. Those of `Results` and of a `Plan` know it, and a `Slot`'s does not."""
        return None

    @property
    def unit(self) -> str | None:
        return self.scale.unit if self.scale else None

    @property
    def is_clean(self) -> bool:
        return self.corruption == "clean"

    @property
    def is_sweep(self) -> bool:
        return self.corruption == SWEEP

    @property
    def is_harmless(self) -> bool:
        """Whether it is a fault at the level that changes nothing."""
        return self.scale is not None and self.severity == self.scale.harmless

    @property
    def benchmark(self) -> str:
        """The MedMNIST-C dataset in `dermamnist/pixelate`; empty for any other corruption, and for faults."""
        prefix = self.corruption.rpartition("/")[0]
        return "" if self.scale or prefix in MODALITIES or THEN in self.corruption else prefix

    @property
    def key(self) -> str:
        """The condition as stored files spell it. Its number is exact."""
        short = f"{self.severity:.15g}"
        return f"{self.corruption} {short if float(short) == self.severity else repr(float(self.severity))}"

    @property
    def amount(self) -> str:
        """The severity, as in "3", or a fault's level with its unit, as in "1.5 stops"."""
        return amounts([self])

    @property
    def title(self) -> str:
        """The condition as reports spell it."""
        return f"Gaussian σ = {self.severity:g}" if self.is_sweep else str(self)

    def __str__(self) -> str:
        return "clean" if self.is_clean else f"{self.corruption} {self.amount}"


class _OfAFault(Condition):
    """A fault at a level, which can word itself with its unit. It equals the plain condition."""

    known_scale: Scale

    @property
    def scale(self) -> Scale:
        return self.known_scale


CLEAN = Condition("clean", 0)


def amounts(of_one_corruption: Collection[Condition]) -> str:
    """Severities, as in "1, 3, 5", or a fault's levels with their unit, as in "0.5, 1 stops"."""
    severities = [condition.severity for condition in of_one_corruption]
    scale = next((condition.scale for condition in of_one_corruption if condition.scale), None)
    return scale.with_unit(*severities) if scale else ", ".join(map(number_text, severities))


def scales_of(conditions: Iterable[Condition]) -> dict[str, Scale]:
    """The scale of each acquisition fault among some conditions, by its name."""
    return {condition.corruption: condition.scale for condition in conditions if condition.scale}


def parts_of(corruption: str) -> list[str]:
    """The corruptions that `A+B` applies, in their order; any other name stands for itself."""
    return corruption.split(THEN)


def blur_caveat(conditions: Iterable[Condition], side: int) -> str | None:
    """The caveat for blurs on images that are too small for them; None if it does not apply.

    A blur's size is in pixels, whatever the image's `side`. Only zoom blur scales with the image.
    """
    names = [
        part for condition in conditions if not condition.scale for part in parts_of(condition.corruption)
    ]
    has_blur = any(name.endswith("_blur") and "zoom" not in name for name in names)
    if side >= _SMALLEST_FOR_BLUR or not has_blur:
        return None
    return f"Blurs are sized for 224 px, so at {side} px they are far stronger than published."


def _from_text(stored: object) -> Condition:
    if isinstance(stored, Condition):
        return stored
    of_fault = _WITH_SCALE.fullmatch(str(stored))
    corruption, _, severity = (of_fault["key"] if of_fault else str(stored)).rpartition(" ")
    scale = Scale(of_fault["unit"], float(of_fault["harmless"])) if of_fault else None
    return Condition.of(corruption, float(severity), scale)


def _with_its_scale(condition: Condition) -> str:
    scale = condition.scale
    return f"{condition.key} (from {scale.harmless:.15g} {scale.unit})" if scale else condition.key


# A field of a record that is a `Condition` in memory, and text in the file: `fog 3`, or for a fault
# `camera/underexposure 1.5 (from 0 stops)`. A `ConditionKey` is for a record that lists the scales apart.
StoredCondition = Annotated[
    Condition, PlainValidator(_from_text), PlainSerializer(_with_its_scale, return_type=str)
]
ConditionKey = Annotated[
    Condition, PlainValidator(_from_text), PlainSerializer(lambda condition: condition.key, return_type=str)
]


def match_corruption(name: str, known: Collection[str]) -> str | None:
    """The known corruption that a user means, or None. A name that fits several is an error.

    Letter case and a hyphen for an underscore do not matter, and the last word may be left out, also of each
    part of `A+B`.

    Example:
        >>> match_corruption("Shot", ["shot_noise", "fog"]), match_corruption("shot+fog", ["shot_noise+fog"])
        ('shot_noise', 'shot_noise+fog')
    """
    if name in known:
        return name
    wanted = [_plain(part) for part in parts_of(name)]

    def is_short_for(full: str) -> bool:
        parts = parts_of(_plain(full))
        return len(parts) == len(wanted) and all(
            given in (part, without_last_word(part)) for given, part in zip(wanted, parts, strict=True)
        )

    matches = [full for full in known if parts_of(_plain(full)) == wanted]
    if all(wanted) and not matches:
        matches = list(filter(is_short_for, known))
    if len(matches) > 1:
        raise unknown("corruption", name, matches)
    return matches[0] if matches else None


def without_last_word(name: str) -> str:
    """A corruption's short name, as `shot` for `shot_noise`. It is empty for a name of one word."""
    return name.rpartition("_")[0]


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")
