"""The page's section on knowing when not to answer. See `sections`."""

from robustbench_med.analysis.promises import coverage_keys, shortfalls
from robustbench_med.metrics.curves import COVERAGES
from robustbench_med.reports.html.page_content import Json, Page
from robustbench_med.reports.uncertainty_wording import (
    SHORT,
    meaning_of_mark,
    what_is_answered,
    where_sets_fall_short,
)


def uncertainty(page: Page) -> Json | None:
    """The risk–coverage curve and any cut on it, conformal coverage, and whether confidence notices shift."""
    analysis, results = page.analysis, page.analysis.results
    risks = page.curves(lambda curves: curves.risks or None)
    answers = ["answered", "accuracy"] if "answered" in results.metrics else []
    columns = [
        key for key in (*answers, "aurc", "augrc", "set_size", "shift_auroc") if key in results.metrics
    ]
    if not (columns or any(map(any, risks))):
        return None
    of_sets = coverage_keys(results)
    return {
        "risks": risks,
        "coverages": COVERAGES,
        "columns": columns,
        "classes": [[class_name, key] for class_name, key in of_sets.items()],
        "short": [
            [list(shortfalls(analysis, method, scope)) if of_sets else [] for scope in page.scopes]
            for method in analysis.methods
        ],
        "mark": SHORT,
        "meaning": meaning_of_mark(results) if of_sets else "",
        "sentences": [
            [*what_is_answered(analysis, method), *where_sets_fall_short(analysis, method)]
            for method in analysis.methods
        ],
    }
