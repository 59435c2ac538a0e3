"""The sections of report.html, in their order.

A section is a function in `SECTIONS`, templates/sections/NAME.html and, if it follows the reader's choices,
NAME.js. The function gives what those show, as `content`; or None, and then the page has no such section.
`TITLES` has its name in the list of contents.
"""

import base64
from collections.abc import Callable
from pathlib import Path

from robustbench_med.core.errors import InputError
from robustbench_med.reports.html.answer_section import answer
from robustbench_med.reports.html.chart_sections import (
    by_class,
    classes,
    confidence,
    degradation,
    heatmap,
    spread,
    training,
)
from robustbench_med.reports.html.envelope_section import envelope
from robustbench_med.reports.html.gap_sections import external, subgroups
from robustbench_med.reports.html.gate_section import gate
from robustbench_med.reports.html.operating_point_sections import decisions
from robustbench_med.reports.html.page_content import Json, Page
from robustbench_med.reports.html.ranking_sections import differences, overview, ranking, weaknesses
from robustbench_med.reports.html.study_sections import folds, learning_curve
from robustbench_med.reports.html.uncertainty_section import uncertainty


def controls(page: Page) -> Json:
    """Which choices the reader has."""
    return {"many": not page.is_of_one, "conditions": len(page.scopes) > 1, "against": bool(page.references)}


def metrics(page: Page) -> Json:
    """Every metric under the chosen condition. Its script needs only the page's shared data."""
    return {}


def pictures(page: Page) -> Json | None:
    return {"images": [(path.name, _embedded(path)) for path in page.images]} if page.images else None


def _embedded(path: Path) -> str:
    data = path.read_bytes()
    if not data.startswith(b"\x89PNG"):
        raise InputError(f"{path} is not a PNG file.")
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def provenance(page: Page) -> Json:
    return {"one": page.is_of_one}


TITLES = {  # of the sections in the list of contents
    "answer": "The answer",
    "gate": "Gate",
    "overview": "At a glance",
    "envelope": "Your limits",
    "ranking": "Ranking",
    "differences": "Differences",
    "folds": "Folds",
    "weaknesses": "Worst conditions",
    "decisions": "Decisions",
    "degradation": "As images get worse",
    "heatmap": "Heat map",
    "subgroups": "Subgroups",
    "external": "External data",
    "metrics": "Every metric",
    "spread": "Spread of Dice",
    "confidence": "Confidence",
    "uncertainty": "When not to answer",
    "classes": "Recall and confusion",
    "by_class": "Each class or finding",
    "learning_curve": "Learning curve",
    "training": "Training",
    "pictures": "Pictures",
    "provenance": "Provenance",
}

SECTIONS: dict[str, Callable[[Page], Json | None]] = {
    section.__name__: section
    for section in (
        answer,
        gate,
        overview,
        controls,
        envelope,
        ranking,
        differences,
        folds,
        weaknesses,
        decisions,
        degradation,
        heatmap,
        subgroups,
        external,
        metrics,
        spread,
        confidence,
        uncertainty,
        classes,
        by_class,
        learning_curve,
        training,
        pictures,
        provenance,
    )
}
