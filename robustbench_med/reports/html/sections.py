"""The sections of report.html, in their order.

A section is a function here, templates/sections/NAME.html and, if it follows the reader's choices, NAME.js.
The function gives what those show, as `content`; or None, and then the page has no such section.
"""

import base64
from collections.abc import Callable
from pathlib import Path

import seaborn as sns

from robustbench_med.analysis import rankings as findings
from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.means import Mean
from robustbench_med.core.conditions import SWEEP
from robustbench_med.core.errors import InputError, listing
from robustbench_med.gating.files import headline
from robustbench_med.metrics.curves import COVERAGES, MOST_CLASSES_DRAWN, RATES
from robustbench_med.reports import wording
from robustbench_med.reports.html.clinical_sections import decisions, external, subgroups, threshold
from robustbench_med.reports.html.page_content import Json, Page, Scope

NOT_TESTED = "not tested"


def _where(scope: Scope) -> str:
    return wording.under(scope) if isinstance(scope, Mean) else "on clean images"


def _notes(page: Page) -> list[str]:
    results = page.analysis.results
    over = (
        "test images and seeds"
        if results.runs and len(results.models) > len(results.methods)
        else "test images"
    )
    return [
        f"Intervals are 95%, over {over}; ± is the standard deviation over seeds."
        if len(results.models) > len(results.methods)
        else f"Intervals are 95%, over {over}.",
        results.basis.why_no_intervals() or "",
        *wording.what_means_are_over(results, page.means),
        *wording.seen_notes(results),
    ]


def overview(page: Page) -> Json | None:
    """One model's headline figures."""
    if not page.is_of_one:
        return None
    metrics = page.analysis.shown_metrics(*page.analysis.results.headlines.tabled)
    return {"metrics": metrics, "scopes": list(range(len(page.overall))) or [0], "notes": _notes(page)}


def controls(page: Page) -> Json:
    return {"many": not page.is_of_one, "conditions": len(page.scopes) > 1, "against": bool(page.references)}


def ranking(page: Page) -> Json | None:
    """The methods in a table that can be sorted, and whether the best one's lead is real."""
    if page.is_of_one:
        return None
    analysis, results = page.analysis, page.analysis.results
    leads = [
        {
            "question": f"Best {results.metrics[key].words} {_where(scope)}",
            "answer": _lead(analysis, scope, key),
        }
        for scope in page.overall
        for key in analysis.shown_metrics()
    ]
    notes = _notes(page)
    if any(len(models) == 1 for models in results.methods.values()):
        notes.append(
            "Where a method has one seed, tests are about that one model. Another may rank differently."
        )
    columns = [[scope, key] for scope in range(len(page.overall)) for key in analysis.shown_metrics()]
    return {"columns": columns, "leads": leads, "notes": notes}


def _lead(analysis: Analysis, scope: Scope, key: str) -> str:
    if key in analysis.results.unranked:
        return "none: it is at each model's own threshold. Compare the decision curves."
    if (best := findings.winner(analysis, scope, key)) is None:
        return "none: each method predicts nearly one class, or has no value."
    if not best.rivals:
        return f"{best.method}, as every other predicts nearly one class, or has no value."
    if best.not_beaten:
        return f"{best.method}, but not clearly ahead of {listing(best.not_beaten, 3)}."
    if best.not_beaten is not None or best.estimate.leads:
        return f"{best.method}, significantly ahead of all the others."
    return f"{best.method}; " + (
        "its lead was not tested." if best.estimate.lead_p is None else "its lead may be noise."
    )


def differences(page: Page) -> Json | None:
    """By metric, and then by "first,second,scope" as places: the difference, its bounds and the verdict."""
    analysis = page.analysis
    if page.is_of_one:
        return None
    if not analysis.comparisons:
        return {"left_out": "they need the run folders, and a results.csv does not hold them"}
    if not page.references:
        return {"left_out": f"the methods were tested against {analysis.reference}, which is not shown"}
    methods = {name: place for place, name in enumerate(analysis.methods)}
    scopes: dict[object, list[int]] = {}
    for place, scope in enumerate(page.scopes):
        single = scope.conditions[0] if isinstance(scope, Mean) and len(scope.conditions) == 1 else scope
        scopes.setdefault(single.name if isinstance(single, Mean) else single, []).append(place)
    found: dict[str, Json] = {}
    disagreements = {}
    for each in analysis.comparisons:
        if each.difference is None or not {each.method, each.against} & {*page.references}:
            continue
        outcome = "seeds" if each.too_few_seeds else "untested" if each.p is None else "unclear"
        for place in scopes.get(each.condition or each.mean, ()):
            key = f"{methods[each.method]},{methods[each.against]},{place}"
            verdict = methods[each.better] if each.better else outcome
            found.setdefault(each.metric, {})[key] = [
                each.difference,
                *(each.interval or (None, None)),
                verdict,
            ]
            disagreements[key] = each.disagreement
    return {"left_out": "", "pairs": found, "disagreements": disagreements}


def weaknesses(page: Page) -> Json | None:
    """Where each method breaks. At an operating point, `threshold` says so."""
    if page.analysis.results.has_thresholds:
        return None
    rows = {}
    for method in page.analysis.methods:
        found = findings.weakness(page.analysis, method)
        breaks, collapses = (
            listing(map(wording.condition_title, each or ()), 8) for each in (found.breaks, found.collapses)
        )
        worst = found.worst_calibrated
        if found.breaks is None:
            breaks = "no clean result above chance to compare with"
        rows[method] = [
            (breaks or "under none that was tested") if found.tested else NOT_TESTED,
            collapses
            or ("under none that was tested" if found.tested else f"not on clean images; else {NOT_TESTED}"),
            f"{worst[1]:.3f}: {wording.condition_title(worst[0])}" if worst and found.tested else NOT_TESTED,
        ]
    return {"rows": rows, "tested": bool(page.analysis.results.corruptions)}


def degradation(page: Page) -> Json | None:
    return {} if page.analysis.results.corruptions else None


def heatmap(page: Page) -> Json | None:
    has_severities = any(name != SWEEP for name in page.analysis.results.corruptions)
    return {"ramp": sns.color_palette("viridis", 24).as_hex()} if has_severities else None


def metrics(page: Page) -> Json:
    return {}


def confidence(page: Page) -> Json:
    """Reliability, and risk against coverage."""
    curves = page.by_method_and_scope(
        lambda each: each.model_dump(exclude={"confusion", "of_risk", "spread"})
    )
    about = page.analysis.results.headlines.model_dump(include={"risk_of", "unit"})
    return {"curves": curves, "coverages": COVERAGES, "stored": any(map(any, curves)), **about}


def spread(page: Page) -> Json | None:
    """The quantiles of the images' Dice."""
    quantiles = page.by_method_and_scope(lambda each: each.spread)
    return {"quantiles": quantiles, "shares": RATES} if any(map(any, quantiles)) else None


def by_class(page: Page) -> Json | None:
    """Each class's own figures, where the headline metrics are means of such."""
    results = page.analysis.results
    families = [key for key in page.metrics if any(each.family == key for each in results.metrics.values())]
    return {"names": results.basis.classes, "families": families} if families else None


def classes(page: Page) -> Json | None:
    """Recall, and the confusion matrix."""
    names = [each.class_name for each in page.analysis.results.metrics.values() if each.family == "recall"]
    if not names:
        return None
    matrices, left_out = page.by_method_and_scope(lambda each: each.confusion), ""
    if len(names) > MOST_CLASSES_DRAWN:
        left_out = f"{len(names)} classes are more than the {MOST_CLASSES_DRAWN} that can be read"
    elif not any(map(any, matrices)):
        left_out = "it needs the run folders, and a results.csv does not hold it"
    return {"names": names, "matrices": matrices, "left_out": left_out}


def training(page: Page) -> Json | None:
    """Each method's validation metrics: by stage, and then for each seed by epoch."""
    results = page.analysis.results
    if not any(model.own_history for model in results.models):
        return None
    histories = [
        {
            stage: [
                [model.seed, [e.validation for e in model.own_history if e.stage == stage]]
                for model in models
            ]
            for stage in dict.fromkeys(epoch.stage for model in models for epoch in model.own_history)
        }
        for models in results.methods.values()
    ]
    derived = [bool(models[0].history and not models[0].own_history) for models in results.methods.values()]
    return {"histories": histories, "derived": derived}


def gate(page: Page) -> Json | None:
    if (verdict := page.analysis.gate) is None:
        return None
    return {"verdict": verdict, "headline": headline(verdict)}


def pictures(page: Page) -> Json | None:
    return {"images": [(path.name, _embedded(path)) for path in page.images]} if page.images else None


def _embedded(path: Path) -> str:
    if not (data := path.read_bytes()).startswith(b"\x89PNG"):
        raise InputError(f"{path} is not a PNG file.")
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def provenance(page: Page) -> Json:
    return {"one": page.is_of_one}


SECTIONS: dict[str, Callable[[Page], Json | None]] = {
    each.__name__: each
    for each in (
        overview,
        threshold,
        controls,
        ranking,
        differences,
        weaknesses,
        decisions,
        degradation,
        heatmap,
        subgroups,
        external,
        metrics,
        spread,
        confidence,
        classes,
        by_class,
        training,
        gate,
        pictures,
        provenance,
    )
}
