"""The page's sections on folds, and on shares of the training data. See `sections`."""

from robustbench_med.analysis.learning_curves import learning_curves
from robustbench_med.reports.html.page_content import Json, Page


def folds(page: Page) -> Json | None:
    """The mean and deviation over the folds, by method, then by scope, and then by metric."""
    analysis = page.analysis
    spreads = [
        [
            {
                key: found.over_folds
                for key, found in analysis.estimates(method, scope).items()
                if key in page.metrics
            }
            for scope in page.scopes
        ]
        for method in analysis.methods
    ]
    has_any = any(any(by_metric.values()) for by_scope in spreads for by_metric in by_scope)
    return {"spreads": spreads} if has_any else None


def learning_curve(page: Page) -> Json | None:
    """Each curve's name, its shares of the training images, and the position of the method at each share."""
    methods = page.analysis.methods
    curves = [
        {
            "name": name,
            "shares": [share for share, _ in curve],
            "methods": [methods.index(method) for _, method in curve],
        }
        for name, curve in learning_curves(page.analysis.results).items()
    ]
    return {"curves": curves} if curves else None
