"""report.html: one file, with its data, style and script inside."""

import base64
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import seaborn as sns

from robustbench_med.analysis import findings
from robustbench_med.analysis.analysis import Analysis, MethodCell
from robustbench_med.analysis.means import Mean, kept_apart
from robustbench_med.analysis.over_seeds import Estimate
from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.core.errors import InputError, listing
from robustbench_med.core.version import __version__
from robustbench_med.metrics.curves import COVERAGES
from robustbench_med.reports import wording
from robustbench_med.reports.figures import PALETTE

Json = dict[str, Any]


class _Card(NamedTuple):
    question: str
    method: str
    figure: str
    verdict: str


def page(analysis: Analysis, images: Sequence[Path]) -> str:
    """The page's HTML, with `images` as pictures at its end."""
    results, means = analysis.results, kept_apart(analysis.means)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and keys in their own order
    return environment.get_template("report.html").render(
        results=results,
        data=_plain(_script_data(analysis, means)),
        basis=wording.basis(results),
        seen_notes=wording.seen_notes(results),
        mean_notes=wording.what_means_are_over(results, means),
        cards=list(_cards(analysis, means)),
        weaknesses={method: _weakness(analysis, method) for method in analysis.methods},
        one_seed=any(len(models) == 1 for models in results.methods.values()),
        intervals_over="test images and seeds" if results.runs else "test images alone",
        images=[(path.name, _embedded(path)) for path in images],
        version=__version__,
    )


def _cards(analysis: Analysis, means: Sequence[Mean]) -> Iterator[_Card]:
    headlines = analysis.results.headlines
    scopes: dict[str, Condition | Mean] = {"on clean images": CLEAN, **{wording.under(m): m for m in means}}
    for where, scope in scopes.items():
        for question, key in (
            ("Best agreement", headlines.agreement),
            ("Best calibrated", headlines.calibration),
        ):
            if best := findings.winner(analysis, scope, key):
                figure = f"{analysis.results.metrics[key].title} {best.estimate.mean:z.3f}"
                if isinstance(scope, Mean) and len(scope.conditions) > 1:
                    figure += f", the mean of {len(scope.conditions)} conditions"
                yield _Card(f"{question} {where}", best.method, figure, _verdict(best))


def _verdict(best: findings.Winner) -> str:
    if not best.rivals:
        return "The only model."
    if best.not_beaten:
        return f"Not clearly ahead of {listing(best.not_beaten, 4)}."
    if best.not_beaten is not None or best.estimate.leads:
        return "Its lead is significant."
    return (
        "Testing this lead needs the run folders."
        if best.estimate.lead_p is None
        else "Its lead may be noise."
    )


def _weakness(analysis: Analysis, method: str) -> list[str]:
    found = findings.weakness(analysis, method)
    breaks, collapses = (
        listing((c.title for c in each or ()), 8) or "nowhere" for each in (found.breaks, found.collapses)
    )
    worst = found.worst_calibrated
    return [
        "no clean result above chance to compare with" if found.breaks is None else breaks,
        collapses,
        f"{worst[1]:.3f}, {worst[0].title}" if worst else "n/a",
    ]


def _script_data(analysis: Analysis, means: Sequence[Mean]) -> Json:
    """What report.js draws from."""
    results, methods = analysis.results, analysis.methods
    metrics = {key: each for key, each in results.metrics.items() if not each.family}
    seen_by = {name: results.seen_by(name) for name in results.corruptions}
    return {
        "methods": methods,
        "palette": PALETTE,
        "ramp": sns.color_palette("viridis", 24).as_hex(),
        "classes": [each.class_name for each in results.metrics.values() if each.family == "recall"],
        "coverages": COVERAGES,
        "metrics": {
            key: {"title": each.title, "higher": each.higher_is_better, "floor": each.floor_key}
            for key, each in metrics.items()
        },
        "conditions": [
            {
                **each._asdict(),
                "name": each.title,
                "sweep": each.is_sweep,
                "seenBy": seen_by.get(each.corruption, []),
            }
            for each in results.conditions
        ],
        "cells": [
            [_cell(own.get(each)) for each in results.conditions] for own in analysis.method_cells.values()
        ],
        "means": [
            {
                "title": f"mean {wording.under(mean)}",
                "stats": [{key: _stat(analysis.estimate(m, mean, key)) for key in metrics} for m in methods],
            }
            for mean in means
        ],
        "pairs": _pairs(analysis, [CLEAN, *means]),
        "histories": [
            {"method": model.method, "seed": model.seed, "stage": stage}
            | {"epochs": [epoch.model_dump() for epoch in model.history if epoch.stage == stage]}
            for model in results.models
            for stage in dict.fromkeys(epoch.stage for epoch in model.history)
        ],
    }


def _stat(found: Estimate | None) -> list[float | None] | None:
    return [found.mean, found.sd, *(found.interval or ())] if found else None


def _cell(cell: MethodCell | None) -> Json | None:
    if cell is None:
        return None
    stats = {key: _stat(each) for key, each in cell.estimates.items()}
    return {"stats": stats, "collapsed": cell.collapsed, "detail": cell.curves and cell.curves.model_dump()}


def _pairs(analysis: Analysis, scopes: Sequence[Condition | Mean]) -> dict[str, list[Json]]:
    """By metric, an entry per pair of methods: its difference in each scope, and its count of wins."""
    differences = [
        {
            (each.metric, each.method, each.against): [
                each.difference,
                *(each.interval or (None, None)),
                each.better,
            ]
            for each in findings.comparisons_under(analysis, scope)
        }
        for scope in scopes
    ]
    pairs: dict[str, list[Json]] = {}
    for key, tally in findings.tallies(analysis).items():
        entry = {"names": key[1:], "differences": [each.get(key) for each in differences]}
        pairs.setdefault(key[0], []).append(
            entry | {"wins": [tally.wins, tally.losses], "conditions": tally.conditions}
        )
    return pairs


def _plain(value: Any) -> Any:
    """A value as JSON has it: lists for arrays, six digits, and null for NaN."""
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
