"""The page's section on an operating point. See `sections`."""

from robustbench_med.metrics.curves import RATES, THRESHOLDS
from robustbench_med.reports.html.page_content import Json, Page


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
