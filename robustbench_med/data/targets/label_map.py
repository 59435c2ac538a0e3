"""--map-labels, which renames and merges classes, findings and the values of masks alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from robustbench_med.core.errors import listing, unknown
from robustbench_med.data.spec import Reading

THE_REST = "*"


@dataclass(frozen=True)
class LabelMap:
    """New names by old ones, in any letter case. An empty map is false, and changes nothing.

    Attributes:
        pairs: as the user wrote them. `*` stands for every name that is not listed.
        is_inherited: it is the map of a model's training, whose old names other data may lack.

    Example:
        >>> label_map = LabelMap({"MEL": "melanoma", "*": "other"})
        >>> label_map.new_name("mel"), label_map.new_name("nv"), label_map.listed("nv")
        ('melanoma', 'other', None)
    """

    pairs: Mapping[str, str]
    is_inherited: bool = False

    @classmethod
    def of(cls, spec: Reading) -> "LabelMap":
        """The user's map or, failing that, the one that the model was trained with."""
        if spec.map_labels or not spec.trained:
            return cls(spec.map_labels or {})
        return cls(spec.trained.map_labels or {}, is_inherited=True)

    def __bool__(self) -> bool:
        return bool(self.pairs)

    def __str__(self) -> str:
        return ",".join(f"{old}={new}" for old, new in self.pairs.items())

    @property
    def covers_the_rest(self) -> bool:
        return THE_REST in self.pairs

    def listed(self, name: str) -> str | None:
        """The new name that the map gives to this very name, leaving `*` aside."""
        return {old.casefold(): new for old, new in self.pairs.items()}.get(name.casefold())

    def new_name(self, name: str) -> str:
        """A name's own new name, else that of the rest, else the name itself."""
        return self.listed(name) or self.pairs.get(THE_REST, name)

    def not_among(self, names: Iterable[str]) -> list[str]:
        """The map's old names that are none of these."""
        known = {THE_REST, *(name.casefold() for name in names)}
        return [old for old in self.pairs if old.casefold() not in known]

    def check_names(self, kind: str, choices: Sequence[str], also_known: Iterable[str] = ()) -> None:
        """Refuse a user's map with an old name that the data lacks. `kind` is what to call such a name."""
        strangers = self.not_among([*choices, *also_known])
        if strangers and not self.is_inherited:
            advice = f"Choose from {listing(choices, 20)}: --map-labels OLD=NEW"
            raise unknown(kind, strangers[0], choices, advice)
