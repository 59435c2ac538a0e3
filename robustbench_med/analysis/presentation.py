"""What an author chooses of a report: its methods, their order and names, its metrics, title and width."""

import re
from collections.abc import Mapping
from itertools import accumulate

from pydantic import Field

from robustbench_med.analysis.results import Results, marked_adapted
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.core.keywords import given, one_value_each
from robustbench_med.core.storage import Record
from robustbench_med.metrics.registry import metrics_named
from robustbench_med.options.report import MILLIMETRES, ReportOptions


class Presentation(Record):
    """How a report looks. It is saved with the analysis, so that a rebuilt report looks the same."""

    title: str = ""
    data_name: str = ""
    metrics: tuple[str, ...] = ()  # of the tables, figures and ranking; the headline ones if empty
    width: float = Field(default=122, ge=60, le=500)  # in millimetres; that of Springer's LNCS by default
    latex_names: dict[str, str] = Field(default={})  # the author's own LaTeX for a method, by its shown name

    @property
    def points(self) -> float:
        """The width in TeX's points."""
        return self.width / MILLIMETRES["pt"]


def presentation_of(options: ReportOptions, results: Results, stored: Presentation) -> Presentation:
    """The stored presentation, with what the author chooses now in its place."""
    metrics = metrics_named(options.metric or stored.metrics, results.metrics, "metric")
    look = given(title=options.title, data_name=options.data_name, width=options.width)
    return stored.model_copy(update=look | {"metrics": tuple(metric.name for metric in metrics)})


def latex_names(
    options: ReportOptions, results: Results, names: Mapping[str, str], stored: Presentation
) -> dict[str, str]:
    """The LaTeX of each shown method that has any, by its new name.

    Args:
        names: what `shown_names` gives. --latex-name takes a method's present name, or its new one.
        stored: the presentation of saved results, whose sources hold unless they are given again.
    """
    present_names = {new: old for old, new in names.items()}
    pairs = []
    for entry in options.latex_name:
        if isinstance(entry, str):  # a name may hold an equals sign, and so may LaTeX
            splits = [
                (entry[: sign.start()].strip(), entry[sign.end() :]) for sign in re.finditer("=", entry)
            ]
            if not splits:
                raise InputError(f"'{entry}' gives no LaTeX. Write: --latex-name METHOD=SOURCE")
            known = [pair for pair in splits if results.method_named(pair[0]) or pair[0] in present_names]
            entry = known[-1] if known else splits[0]
        name, source = entry
        method = results.method_named(name) or present_names.get(name) or _method(name, results)
        pairs.append((method, checked_latex(name, source)))
    sources = stored.latex_names | one_value_each(pairs)
    return {new: sources[old] for old, new in names.items() if old in sources}


def checked_latex(method: str, source: object) -> str:
    """A method's name in LaTeX, on one line. One that would break its table's row is refused."""
    line = " ".join(str(source).split())
    signs = re.sub(r"\\[^\\]", "", line)  # without those that a backslash escapes
    depths = list(accumulate((sign == "{") - (sign == "}") for sign in signs)) or [0]
    if not line or re.search(r"[%&#\\]", signs) or signs.count("$") % 2 or min(depths) < 0 or depths[-1]:
        raise InputError(
            f"The LaTeX of {method} would break its table: '{line}'. Close each brace and $, end no line, "
            "and put a backslash before any %, & or #. Check --latex-name."
        )
    return line


def shown_names(options: ReportOptions, results: Results) -> dict[str, str]:
    """The new name of each method that is shown, by its present one, in the order to show them in."""
    pairs = (_old_and_new(entry, results) if isinstance(entry, str) else entry for entry in options.rename)
    renamed = one_value_each((_method(old, results), " ".join(str(new).split())) for old, new in pairs)
    by_new_name = {new: old for old, new in renamed.items() if not results.method_named(new)}
    asked = [name for text in options.method for name in _split(text, results)]
    shown = [by_new_name.get(name) or _method(name, results) for name in asked] or results.methods
    names = {old: marked_adapted(renamed.get(old, old), results.methods[old][0].adapted) for old in shown}
    if "" in renamed.values() or len(set(names.values())) < len(names):
        raise InputError(f"Each method needs a name of its own: {listing(names.values())}. Check --rename.")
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


def _old_and_new(text: str, results: Results) -> tuple[str, str]:
    """OLD=NEW as a pair. Either name may hold an equals sign."""
    splits = [(text[: sign.start()].strip(), text[sign.end() :]) for sign in re.finditer("=", text)]
    if not splits:
        raise InputError(f"'{text}' gives no new name. Write: --rename OLD=NEW")
    return next(((old, new) for old, new in reversed(splits) if results.method_named(old)), splits[0])
