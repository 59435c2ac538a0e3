"""The page's sections on an operating point. See `sections`."""

from robustbench_med.metrics.curves import RATES, THRESHOLDS
from robustbench_med.reports import wording
from robustbench_med.reports.html.page_content import Json, Page


def threshold(page: Page) -> Json | None:
    """Each method's threshold, with its sensitivity, specificity and any share answered: clean and worst."""
    analysis, results = page.analysis, page.analysis.results
    if not results.has_thresholds:
        return None
    keys = [key for key in (*results.headlines.leading, "answered") if key in results.metrics]
    return {
        "sentences": {
            f"{method}, at {wording.thresholds(results, method)}": [
                wording.clean_and_worst(analysis, method, key) for key in keys
            ]
            for method in analysis.methods
        }
    }


def decisions(page: Page) -> Json | None:
    """ROC, precision–recall and decision curves, and the risks of each class."""
    results = page.analysis.results
    if not results.has_thresholds:
        return None
    curves = page.curves(lambda curves: curves.of_risk and curves.of_risk.model_dump())
    return {
        "curves": curves,
        "stored": bool(results.runs),
        "rates": RATES,
        "grid": THRESHOLDS,
        "thresholds": [[model.threshold for model in models] for models in results.methods.values()],
        "classes": results.basis.classes,
    }
