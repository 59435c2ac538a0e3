"""The page's opening sections: which method is best, how the methods differ, and where each is worst."""

from robustbench_med.analysis import rankings
from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.comparisons import Comparison, scope_key
from robustbench_med.analysis.means import Scope, tested_scope
from robustbench_med.analysis.weaknesses import Worst, weakness
from robustbench_med.core.errors import listing
from robustbench_med.reports import wording
from robustbench_med.reports.html.page_content import Json, Page


def overview(page: Page) -> Json | None:
    """One model's headline figures."""
    if not page.is_of_one:
        return None
    metrics = page.analysis.shown_metrics(*page.analysis.results.headlines.tabled)
    return {"metrics": metrics, "scopes": list(range(len(page.overall))) or [0], "notes": _notes(page)}


def ranking(page: Page) -> Json | None:
    """The methods in a table that can be sorted, and whether the best one's lead is significant.

    `leads` and `bold` are by scope, and then by metric.
    """
    if page.is_of_one:
        return None
    analysis, results = page.analysis, page.analysis.results
    columns = [[place, key] for place in range(len(page.overall)) for key in analysis.shown_metrics()]
    leads = [
        {key: _lead(analysis, scope, key, best) for key, best in by_metric.items()}
        for scope, by_metric in zip(
            page.scopes, rankings.winners(analysis, page.scopes, list(page.metrics)), strict=True
        )
    ]
    bold = [{key: _best_methods(analysis, scope, key) for key in page.metrics} for scope in page.scopes]
    notes = _notes(page)
    if any(len(models) == 1 for models in results.methods.values()):
        notes.append(
            "Where a method has one seed, tests are about that one model. Another may rank differently."
        )
    return {"columns": columns, "leads": leads, "bold": bold, "notes": notes}


def _best_methods(analysis: Analysis, scope: Scope, key: str) -> list[int]:
    """The positions of the methods whose figures are bold, as they are in the tables."""
    column = rankings.standings_in(analysis, analysis.methods, scope, key)
    return [position for position, standing in enumerate(column) if standing and standing.rank == "best"]


def _notes(page: Page) -> list[str]:
    results = page.analysis.results
    deviation = "; ± is the standard deviation over seeds" if results.has_several_seeds else ""
    return [
        f"Intervals are 95%, {wording.what_intervals_are_over(results)}{deviation}.",
        results.basis.why_no_intervals() or "",
        *wording.what_means_are_over(results, page.means),
        *wording.seen_notes(results),
    ]


def _lead(analysis: Analysis, scope: Scope, key: str, best: rankings.Winner | None) -> str:
    """A sentence on which method is best in one metric, and on whether its lead is significant."""
    what = f"the best {analysis.results.metrics[key].words} {wording.where(scope)}"
    if key in analysis.results.unranked:
        return f"No method has {what}: each is at its own threshold. Compare the decision curves."
    if best is None:
        return f"No method has {what}: each predicts nearly one class, or has no value."
    opening = f"{best.method} has {what}"
    if not best.rivals:
        return f"{opening}, as every other predicts nearly one class, or has no value."
    if best.leads:
        return f"{opening}, and is significantly ahead of all the others."
    if not best.not_beaten:
        return f"{opening}. Its lead {'was not tested' if best.estimate.lead_p is None else 'may be noise'}."
    if len(best.not_beaten) == best.rivals > 1:
        return f"{opening}, but is not clearly ahead of any other."
    return f"{opening}, but is not clearly ahead of {listing(best.not_beaten, best.rivals)}."


def differences(page: Page) -> Json | None:
    """The paired differences, by metric and then by "first,second,scope" as positions in the page's lists.

    Each is the difference, its bounds, and the position of the better method or the reason why none is.
    """
    analysis = page.analysis
    if page.is_of_one:
        return None
    if not analysis.comparisons:
        return {"left_out": "they need the run folders, and a results.csv does not hold them"}
    if not page.references:
        return {"left_out": f"the methods were tested against {analysis.reference}, which is not shown"}
    methods = {name: position for position, name in enumerate(analysis.methods)}
    scopes: dict[object, list[int]] = {}  # a mean of one condition shows that condition's test
    for position, scope in enumerate(page.scopes):
        scopes.setdefault(scope_key(tested_scope(scope)), []).append(position)
    pairs: dict[str, Json] = {}
    disagreements = {}
    for comparison in analysis.comparisons:
        if comparison.difference is None or {comparison.method, comparison.against}.isdisjoint(
            page.references
        ):
            continue
        outcome = methods[comparison.better] if comparison.better else _why_no_winner(comparison)
        low, high = comparison.interval or (None, None)
        for position in scopes.get(comparison.scope_key, ()):
            key = f"{methods[comparison.method]},{methods[comparison.against]},{position}"
            pairs.setdefault(comparison.metric, {})[key] = [comparison.difference, low, high, outcome]
            disagreements[key] = comparison.disagreement
    return {"left_out": "", "pairs": pairs, "disagreements": disagreements}


def _why_no_winner(comparison: Comparison) -> str:
    if comparison.too_few_seeds:
        return "seeds"
    return "untested" if comparison.p is None else "unclear"


def weaknesses(page: Page) -> Json | None:
    """Where each method is at its worst. An operating point has `answer`, and a search `envelope`."""
    analysis = page.analysis
    if analysis.results.has_thresholds or (analysis.results.searched and not analysis.results.corruptions):
        return None
    rows = {method: _weakness_in_words(analysis, method) for method in analysis.methods}
    return {"rows": rows, "tested": bool(analysis.results.corruptions)}


def _weakness_in_words(analysis: Analysis, method: str) -> Json:
    found = weakness(analysis, method)
    return {
        "tested": found.tested,
        "agreement": _at_worst(found.least_agreement),
        "collapses": [wording.condition_title(condition) for condition in found.collapses],
        "calibration": _at_worst(found.worst_calibrated),
    }


def _at_worst(worst: Worst | None) -> str | None:
    return None if worst is None else f"{wording.figure(worst[1])}, {wording.where(worst[0])}"
