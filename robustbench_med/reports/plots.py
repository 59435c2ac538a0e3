"""Draws the one figure that a caller of `plot` chooses."""

import matplotlib
from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import CLEAN, Condition, match_corruption
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.reports.figures import OF_A_CONDITION, OF_A_METRIC, STYLE, training

_KINDS = (*OF_A_METRIC, "training", *OF_A_CONDITION)


def check_plot(kind: str, metric: str | None, corruption: str | None, severity: float | None) -> None:
    """Refuse an unknown kind, and a choice that it would ignore."""
    if kind not in _KINDS:
        raise unknown("kind of plot", kind, _KINDS)
    if kind in OF_A_CONDITION and metric is not None:
        raise InputError(f"A {kind} plot takes no metric.")
    if kind not in OF_A_CONDITION and (corruption, severity) != (None, None):
        raise InputError(f"A {kind} plot takes no corruption or severity.")


def draw_plot(
    analysis: Analysis, kind: str, metric: str | None, corruption: str | None, severity: float | None
) -> Figure:
    """The figure of a kind, for a metric or under a condition."""
    results = analysis.results
    if (metric := metric or results.headlines.agreement) not in results.metrics:
        raise unknown("metric", metric, results.metrics)
    with matplotlib.rc_context(STYLE):
        if kind in OF_A_CONDITION:
            figure = OF_A_CONDITION[kind](analysis, _condition(results, corruption, severity))
        else:
            figure = (
                OF_A_METRIC[kind](analysis, metric) if kind in OF_A_METRIC else training(analysis, [metric])
            )
        if figure is None:
            raise InputError(f"These results hold nothing for a {kind} plot.")
        figure.draw_without_rendering()  # ticks take their style when they are first drawn
    return figure


def _condition(results: Results, corruption: str | None, severity: float | None) -> Condition:
    name = match_corruption(corruption or CLEAN.corruption, {each.corruption for each in results.conditions})
    fitting = [each for each in results.conditions_of(name or "") if severity in (None, each.severity)]
    if len(fitting) != 1:
        raise InputError(
            f"Choose one corruption and severity of: {listing(fitting or results.conditions, 20)}."
        )
    return fitting[0]
