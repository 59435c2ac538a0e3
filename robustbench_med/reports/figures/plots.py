"""Draws the one figure that a caller of `plot` chooses."""

from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import CLEAN, Condition, match_corruption
from robustbench_med.core.errors import InputError, listing, unknown
from robustbench_med.reports.figures.kinds import KINDS
from robustbench_med.reports.figures.letters import styled


def check_plot(kind: str, metric: str | None, corruption: str | None, severity: float | None) -> None:
    """Refuse an unknown kind, and a choice that it would ignore."""
    if kind not in KINDS:
        raise unknown("kind of plot", kind, KINDS)
    if not KINDS[kind].of_a_metric and metric is not None:
        raise InputError(f"A {kind} plot takes no metric.")
    if KINDS[kind].of_a_metric and (corruption, severity) != (None, None):
        raise InputError(f"A {kind} plot takes no corruption or severity.")


def draw_plot(
    analysis: Analysis, kind: str, metric: str | None, corruption: str | None, severity: float | None
) -> Figure:
    """The figure of a kind, for a metric or under a condition."""
    results = analysis.results
    limited = results.limited_metrics if kind == "envelope" else []
    metric = metric or (limited or results.headlines.leading)[0]
    if metric not in results.metrics:
        raise unknown("metric", metric, results.metrics)
    about = metric if KINDS[kind].of_a_metric else _condition(results, corruption, severity)
    with styled(analysis, with_tables=False):
        figure = KINDS[kind].draw(analysis, about, analysis.methods)
        if figure is None:
            raise InputError(f"These results hold nothing for a {kind} plot.")
        figure.draw_without_rendering()  # ticks take their style when they are first drawn
    return figure


def _condition(results: Results, corruption: str | None, severity: float | None) -> Condition:
    present = {condition.corruption for condition in results.conditions}
    name = match_corruption(corruption or CLEAN.corruption, present)
    fitting = [
        condition for condition in results.conditions_of(name or "") if severity in (None, condition.severity)
    ]
    if len(fitting) != 1:
        raise InputError(
            f"Choose one corruption and severity of: {listing(fitting or results.conditions, 20)}."
        )
    return fitting[0]
