"""The page's sections on an operating point, subgroups and external data. See `sections`."""

from robustbench_med.analysis.external import ExternalCell
from robustbench_med.analysis.subgroups import SubgroupCell
from robustbench_med.core.conditions import Condition
from robustbench_med.metrics.curves import RATES, THRESHOLDS
from robustbench_med.reports import wording
from robustbench_med.reports.html.page_content import Json, Page


def threshold(page: Page) -> Json | None:
    """Each method's threshold, and how its sensitivity and specificity hold."""
    analysis, results = page.analysis, page.analysis.results
    if not results.has_thresholds:
        return None
    return {
        "sentences": {
            f"{method}, at {wording.thresholds(results, method)}": [
                wording.how_it_holds(analysis, method, key) for key in results.headlines.leading
            ]
            for method in analysis.methods
        }
    }


def decisions(page: Page) -> Json | None:
    """ROC, precision–recall and decision curves, and the risks of each class."""
    results = page.analysis.results
    if not results.has_thresholds:
        return None
    curves = page.by_method_and_scope(lambda each: each.of_risk and each.of_risk.model_dump())
    return {
        "curves": curves,
        "stored": bool(results.runs),
        "rates": RATES,
        "grid": THRESHOLDS,
        "thresholds": [[model.threshold for model in models] for models in results.methods.values()],
        "classes": results.basis.classes,
    }


def _figures_and_gaps(page: Page, cell: SubgroupCell | ExternalCell) -> Json:
    """By metric: the figure as the page has it, and the gap with any bounds."""
    return {
        key: [
            [each.mean, each.sd, *(each.interval or ())],
            [gap.difference, *(gap.interval or ())] if (gap := cell.gaps.get(key)) else None,
        ]
        for key, each in cell.estimates.items()
        if key in page.metrics
    }


def subgroups(page: Page) -> Json | None:
    """`cells` is by method, then by scope, then by subgroup."""
    analysis = page.analysis
    if not analysis.subgroups:
        return None
    cells = [
        [
            [
                {"metrics": _figures_and_gaps(page, cell), "worst": cell.worst_in}
                for cell in own[scope].values()
            ]
            if isinstance(scope, Condition) and scope in own
            else None
            for scope in page.scopes
        ]
        for own in (analysis.subgroups[method] for method in analysis.methods)
    ]
    return {"sizes": list(analysis.subgroup_sizes.items()), "n": analysis.results.basis.n, "cells": cells}


def external(page: Page) -> Json | None:
    """Each other test set's `cells` are by method, and then by scope."""
    analysis = page.analysis
    if not analysis.external:
        return None
    others = [
        {
            "title": f"{other.name} ({other.n:,} images)",
            "cells": [
                [
                    _figures_and_gaps(page, own[scope])
                    if isinstance(scope, Condition) and scope in own
                    else None
                    for scope in page.scopes
                ]
                for own in (other.cells.get(method, {}) for method in analysis.methods)
            ],
        }
        for other in analysis.external
    ]
    return {
        "first": f"{wording.data_name(analysis)} ({analysis.results.basis.n:,} images)",
        "others": others,
        "caveats": [text for other in analysis.external for text in other.caveats],
    }
