"""What an author chooses of a report: its methods, their order and names, its metrics, title and width."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field, field_validator

from robustbench_med.analysis.results import Results, marked_adapted
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.keywords import given, many, one_value_each
from robustbench_med.core.storage import Record, validated
from robustbench_med.metrics.registry import metrics_named

_MILLIMETRES = {"": 1, "mm": 1, "cm": 10, "in": 25.4, "pt": 25.4 / 72.27}


class Presentation(Record):
    """How a report looks. It is saved with the analysis, so that a rebuilt report looks the same."""

    title: str = ""
    data_name: str = ""
    metrics: tuple[str, ...] = ()  # of the tables, figures and ranking; the headline ones if empty
    width: float = Field(default=122, ge=60, le=500)  # in millimetres; that of Springer's LNCS by default

    @field_validator("width", mode="before")
    @classmethod
    def _in_millimetres(cls, width: object) -> object:
        if not isinstance(width, str):
            return width
        if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(|mm|cm|in|pt)", width.strip())):
            raise ValueError("Write it as in --width 88mm, or in cm, in or pt")
        return float(match[1]) * _MILLIMETRES[match[2]]

    @property
    def points(self) -> float:
        """The width in TeX's points."""
        return self.width / _MILLIMETRES["pt"]


@dataclass(frozen=True)
class Choices:
    """The options of `report`, before the results that they are about are known."""

    look: Mapping[str, Any] = field(default_factory=dict)  # those fields of `Presentation` that were given
    methods: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)  # new names by old
    renamings: Sequence[str] = ()  # the same as OLD=NEW, which only the results can split

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Choices":
        """From options under the names of the command's flags."""
        look = given(**{key: options.get(key) for key in ("title", "data_name", "width")})
        look |= given(metrics=many(options.get("metric")) or None)
        validated(Presentation, look, "report")
        rename = options.get("rename")
        by_old, texts = (rename, []) if isinstance(rename, Mapping) else ({}, many(rename))
        return cls(look, many(options.get("method")), by_old, texts)

    def presentation(self, results: Results, stored: Presentation) -> Presentation:
        """The stored presentation, with what is chosen now in its place."""
        chosen = validated(Presentation, stored.model_dump() | dict(self.look), "report")
        keys = tuple(each.name for each in metrics_named(chosen.metrics, results.metrics, "metric"))
        return chosen.model_copy(update={"metrics": keys})

    def names(self, results: Results) -> dict[str, str]:
        """The new name of each method that is shown, by its present one, in the order to show them in."""
        pairs = [*self.rename.items(), *_pairs(self.renamings, results)]
        new = one_value_each((_method(old, results), " ".join(str(name).split())) for old, name in pairs)
        asked = [name for text in self.methods for name in _split(text, results)]
        by_new_name = {name: old for old, name in new.items() if not results.method_named(name)}
        shown = [by_new_name.get(name) or _method(name, results) for name in asked] or results.methods
        names = {old: marked_adapted(new.get(old, old), results.methods[old][0].adapted) for old in shown}
        if "" in new.values() or len(set(names.values())) < len(names):
            raise InputError(
                f"Each method needs a name of its own: {listing(names.values())}. Check --rename."
            )
        return names


def _method(name: str, results: Results) -> str:
    if (found := results.method_named(name)) is None:
        raise unknown("method", name, results.methods)
    return found


def _split(text: str, results: Results) -> list[str]:
    """The names in `a,b`. A method's own name may hold commas."""
    parts = text.split(",")
    names = []
    while parts:
        whole = (n for n in range(len(parts), 0, -1) if results.method_named(",".join(parts[:n]).strip()))
        count = next(whole, 1)
        names.append(",".join(parts[:count]).strip())
        parts = parts[count:]
    return list(filter(None, names))


def _pairs(texts: Sequence[str], results: Results) -> Iterable[tuple[str, str]]:
    """Each OLD=NEW as a pair. Either name may hold an equals sign."""
    for text in texts:
        splits = [(text[: each.start()].strip(), text[each.end() :]) for each in re.finditer("=", text)]
        if not splits:
            raise InputError(f"'{text}' gives no new name. Write: --rename OLD=NEW")
        yield next((pair for pair in reversed(splits) if results.method_named(pair[0])), splits[0])
