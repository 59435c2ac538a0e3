"""report.html: one file, with its data, style and script inside."""

import base64
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import seaborn as sns

from robustbench_med.errors import InputError
from robustbench_med.metrics import METRICS
from robustbench_med.reports.details import Detail
from robustbench_med.reports.figures import PALETTE
from robustbench_med.reports.findings import UNDER, weaknesses, winners
from robustbench_med.reports.view import CLEAN, View, condition_name
from robustbench_med.stats.bootstrap import RESAMPLED
from robustbench_med.stats.collection import Collection
from robustbench_med.stats.differences import compare
from robustbench_med.stats.results import COVERAGES, Condition, Row
from robustbench_med.version import __version__


def page(
    view: View,
    collection: Collection | None,
    details: Mapping[tuple[str, Condition], Detail],
    histories: Sequence[dict[str, Any]],
    images: Sequence[Path],
) -> str:
    comparisons = compare(collection, RESAMPLED) if collection and len(collection.methods) > 1 else []
    means = view.means()
    data = {
        "methods": view.methods,
        "palette": PALETTE,
        "ramp": sns.color_palette("viridis", 24).as_hex(),
        "classes": view.classes,
        "coverages": COVERAGES,
        "metrics": {
            name: {"title": METRICS[name].title, "higher": METRICS[name].higher_is_better}
            for name in view.metrics
        },
        "conditions": [
            {"corruption": c[0], "severity": c[1], "name": condition_name(c), "seenBy": view.seen_by(c[0])}
            for c in view.conditions
        ],
        "cells": [[_cell(view, details, method, c) for c in view.conditions] for method in view.methods],
        "means": [
            {
                "title": f"mean {UNDER[name]}",
                "stats": [
                    {
                        key: (s := view.mean_over(method, members, key)) and [s.mean, s.sd]
                        for key in view.metrics
                    }
                    for method in view.methods
                ],
            }
            for name, members in means.items()
        ],
        "pairs": _pairs(comparisons, means),
        "histories": histories,
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and keys in their own order
    return environment.get_template("report.html").render(
        view=view,
        data=_plain(data),
        winners=winners(view, comparisons),
        weaknesses=weaknesses(view),
        means={UNDER[name]: len(members) for name, members in means.items()},
        one_seed=any(len(view.of_method(method)) == 1 for method in view.methods),
        collection=collection,
        images=[(path.name, _embedded(path)) for path in images],
        version=__version__,
    )


def _cell(
    view: View, details: Mapping[tuple[str, Condition], Detail], method: str, condition: Condition
) -> Row | None:
    if not (rows := view.cell(method, condition)):
        return None
    keys = [*view.metrics, "ece_floor", *(f"recall_{name}" for name in view.classes)]
    stats = {key: view.stat(method, condition, key) for key in keys}
    detail = details.get((method, condition))
    return {
        "stats": {key: stat and [stat.mean, stat.sd, *(stat.band or ())] for key, stat in stats.items()},
        "collapsed": any(row["collapsed"] for row in rows),
        "detail": detail and vars(detail),
    }


def _pairs(comparisons: Sequence[Row], means: Mapping[str, list[Condition]]) -> dict[str, list[Row]]:
    """By metric, an entry per pair of methods: its clean and mean differences, and its count of wins."""
    shown = [CLEAN, *(members[0] if len(members) == 1 else (name, 0) for name, members in means.items())]
    pairs: dict[str, dict[tuple[str, str], Row]] = {}
    for row in comparisons:
        names, condition = (row["model"], row["against"]), (row["corruption"], row["severity"])
        entry = pairs.setdefault(row["metric"], {}).setdefault(
            names, {"names": names, "differences": [None] * len(shown), "wins": [0, 0], "conditions": 0}
        )
        if condition in shown:
            keys = ("difference", "difference_low", "difference_high", "better")
            entry["differences"][shown.index(condition)] = [row[key] for key in keys]
        if row["corruption"] not in UNDER and not row["seen"]:
            entry["conditions"] += 1
            if row["better"] is not None:
                entry["wins"][names.index(row["better"])] += 1
    return {metric: list(entries.values()) for metric, entries in pairs.items()}


def _plain(value: Any) -> Any:
    """As JSON has it: lists for arrays, six digits, and null for NaN."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return round(float(value), 6) if math.isfinite(value) else None
    return value


def _embedded(path: Path) -> str:
    if not (data := path.read_bytes()).startswith(b"\x89PNG"):
        raise InputError(f"{path} is not a PNG file.")
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"
