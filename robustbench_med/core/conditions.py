"""The names of what is done to images: conditions, corruptions and the Gaussian sweep."""

from collections.abc import Collection, Iterable
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from robustbench_med.core.errors import unknown

SWEEP = "gaussian_sweep"  # the corruption whose severity is σ
_SMALLEST_FOR_BLUR = 64  # pixels


class Condition(NamedTuple):
    """Clean images, or one corruption at one severity.

    Example:
        >>> condition = Condition("dermamnist/pixelate", 3)
        >>> str(condition), condition.benchmark
        ('dermamnist/pixelate 3', 'dermamnist')
    """

    corruption: str
    severity: int | float  # 1 to 5; σ for the Gaussian sweep; 0 for clean images

    @classmethod
    def of(cls, corruption: str, severity: float) -> "Condition":
        """The condition of a severity that was read as a float: 3.0 becomes 3, but σ stays a float."""
        whole = float(severity).is_integer() and corruption != SWEEP
        return cls(corruption, int(severity) if whole else float(severity))

    @property
    def is_clean(self) -> bool:
        return self.corruption == "clean"

    @property
    def is_sweep(self) -> bool:
        return self.corruption == SWEEP

    @property
    def benchmark(self) -> str:
        """The MedMNIST-C dataset in `dermamnist/pixelate`; empty for ImageNet-C's and users' corruptions."""
        return self.corruption.rpartition("/")[0]

    @property
    def key(self) -> str:
        """The condition as stored files spell it."""
        return f"{self.corruption} {self.severity:.15g}"

    @property
    def title(self) -> str:
        """The condition as reports spell it."""
        return f"Gaussian σ = {self.severity:g}" if self.is_sweep else str(self)

    def __str__(self) -> str:
        return "clean" if self.is_clean else f"{self.corruption} {self.severity:g}"


CLEAN = Condition("clean", 0)


def blur_caveat(conditions: Iterable[Condition], side: int) -> str | None:
    """The caveat for blurs on images that are too small for them; None if it does not apply.

    A blur's size is in pixels, whatever the image's `side`. Only zoom blur scales with the image.
    """
    names = [condition.corruption for condition in conditions]
    has_blur = any(name.endswith("_blur") and "zoom" not in name for name in names)
    if side >= _SMALLEST_FOR_BLUR or not has_blur:
        return None
    return f"Blurs are sized for 224 px, so at {side} px they are far stronger than published."


def _from_key(stored: object) -> Condition:
    if isinstance(stored, Condition):
        return stored
    corruption, _, severity = str(stored).rpartition(" ")
    return Condition.of(corruption, float(severity))


# A field of a record that is a `Condition` in memory, and its key in the file.
StoredCondition = Annotated[
    Condition, PlainValidator(_from_key), PlainSerializer(lambda condition: condition.key, return_type=str)
]


def match_corruption(name: str, known: Collection[str]) -> str | None:
    """The known corruption that a user means, or None. A name that fits several is an error.

    Letter case and a hyphen for an underscore do not matter, and the last word may be left out.

    Example:
        >>> match_corruption("Shot", ["shot_noise", "fog"])
        'shot_noise'
    """
    if name in known:
        return name
    wanted = _plain(name)
    matches = [full for full in known if _plain(full) == wanted]
    if wanted and not matches:
        matches = [full for full in known if without_last_word(_plain(full)) == wanted]
    if len(matches) > 1:
        raise unknown("corruption", name, matches)
    return matches[0] if matches else None


def without_last_word(name: str) -> str:
    """A corruption's short name, as `shot` for `shot_noise`. It is empty for a name of one word."""
    return name.rpartition("_")[0]


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")
