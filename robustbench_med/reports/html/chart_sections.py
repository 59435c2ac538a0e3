"""The page's charts of severities, confidence, classes and training. See `sections`."""

from collections.abc import Sequence

import seaborn as sns

from robustbench_med.analysis.results import ModelResults
from robustbench_med.analysis.weaknesses import weakest_classes
from robustbench_med.metrics.curves import MOST_CLASSES_DRAWN, RATES
from robustbench_med.reports import wording
from robustbench_med.reports.grid import strips
from robustbench_med.reports.html.page_content import Json, Page

_OF_TRAINING = (  # a training is shown by the first of these that it has, where not by the chosen metric
    ("dice", "Dice"),
    ("qwk", "Quadratic weighted kappa over all the classes"),
    ("kappa", "Cohen's kappa over all the classes"),
    ("auroc", "Mean AUROC over all the findings"),
)


def degradation(page: Page) -> Json | None:
    """The chosen metric against severity, for each corruption."""
    return {} if page.analysis.results.corruptions else None


def heatmap(page: Page) -> Json | None:
    """The chosen metric by corruption and severity, and by acquisition fault and level."""
    places = {scope: place for place, scope in enumerate(page.scopes)}
    tables = [
        {
            "heads": [strip.stub, *strip.heads],
            "rows": [{"name": title, "scopes": list(map(places.get, row))} for title, row in strip.rows],
        }
        for strip in strips(page.analysis.results)
    ]
    return {"ramp": sns.color_palette("Reds", 24).as_hex(), "strips": tables} if tables else None


def confidence(page: Page) -> Json | None:
    """The reliability diagram."""
    if not page.analysis.results.headlines.calibration:
        return None
    curves = page.curves(
        lambda curves: curves.model_dump(exclude={"risks", "confusion", "of_risk", "spread"})
    )
    results = page.analysis.results
    about = {
        "risk_of": results.headlines.risk_of,
        "unit": wording.in_counted_units(results.headlines.unit, results),
        "one": (results.headlines.unit == "images" and results.basis.per)
        or results.headlines.unit.removesuffix("s"),
    }
    return {"curves": curves, "stored": any(map(any, curves)), **about}


def spread(page: Page) -> Json | None:
    """The quantiles of the images' Dice."""
    quantiles = page.curves(lambda curves: curves.spread)
    return {"quantiles": quantiles, "shares": RATES} if any(map(any, quantiles)) else None


def by_class(page: Page) -> Json | None:
    """Each class's own figures, where the headline metrics are means of such."""
    results = page.analysis.results
    families = [key for key in page.metrics if results.is_mean_of_classes(key)]
    if not families:
        return None
    thresholds = [
        [wording.finding_thresholds(models, name) for name in results.basis.classes]
        for models in results.methods.values()
    ]
    return {
        "names": results.basis.classes,
        "noun": "finding" if wording.is_of_findings(results) else "class",
        "families": families,
        "weakest": {family: _weakest(page, family) for family in families},
        "thresholds": thresholds if any(model.thresholds for model in results.models) else None,
    }


def _weakest(page: Page, family: str) -> list[list[list[str]]]:
    """The weakest classes in one metric, by method and then by scope."""
    analysis = page.analysis
    return [
        [weakest_classes(analysis, method, scope, family) for scope in page.scopes]
        for method in analysis.methods
    ]


def classes(page: Page) -> Json | None:
    """Recall, and the confusion matrix."""
    names = [
        metric.class_name for metric in page.analysis.results.metrics.values() if metric.family == "recall"
    ]
    if not names:
        return None
    matrices, left_out = page.curves(lambda curves: curves.confusion), ""
    if len(names) > MOST_CLASSES_DRAWN:
        left_out = f"{len(names)} classes are more than the {MOST_CLASSES_DRAWN} that can be read"
    elif not any(map(any, matrices)):
        left_out = "it needs the run folders, and a results.csv does not hold it"
    return {"names": names, "matrices": matrices, "left_out": left_out, "weakest": _weakest(page, "recall")}


def training(page: Page) -> Json | None:
    """Each method's validation metrics: by stage, and then for each seed by epoch."""
    results = page.analysis.results
    if not any(model.own_history for model in results.models):
        return None
    histories = [_history_by_stage(models) for models in results.methods.values()]
    derived = [bool(models[0].history and not models[0].own_history) for models in results.methods.values()]
    # Training measured the model alone, so after a view or a decision its figures are not the page's.
    has_decisions = results.has_thresholds or any(map(_has_decision, results.models))
    is_as_trained = not (has_decisions or results.basis.per or results.views or results.notes)
    own_metrics = [(key, words) for key, words in _OF_TRAINING if key != "qwk" or results.basis.ordinal]
    return {"histories": histories, "derived": derived, "as_trained": is_as_trained, "own": own_metrics}


def _has_decision(model: ModelResults) -> bool:
    return bool(model.thresholds or (model.decision and str(model.decision)))


def _history_by_stage(models: Sequence[ModelResults]) -> Json:
    def validation(model: ModelResults, stage: str) -> list[object]:
        return [epoch.validation for epoch in model.own_history if epoch.stage == stage]

    stages = dict.fromkeys(epoch.stage for model in models for epoch in model.own_history)
    return {stage: [[model.seed, validation(model, stage)] for model in models] for stage in stages}
