"""The kinds of figures, and which files a report has of each. Draw and save them within `letters.styled`."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.conditions import CLEAN
from robustbench_med.core.storage import digest
from robustbench_med.reports.figures import classes, confidence, operating_point, severities, uncertainty
from robustbench_med.reports.figures.envelopes import envelope_curves
from robustbench_med.reports.figures.learning_curve import learning_curve
from robustbench_med.reports.figures.parts import MOST_LINES, LeftOut
from robustbench_med.reports.figures.style import PAGE_HEIGHT
from robustbench_med.reports.figures.subgroups import forest
from robustbench_med.reports.figures.training import training

# Draws some methods, for a metric's key or under a condition. None means that there is nothing to draw.
Draw = Callable[[Analysis, Any, Sequence[str]], Figure | None]


class Kind(NamedTuple):
    draw: Draw
    of_a_metric: bool  # or else of a condition
    panel_per_method: bool = False  # so that it can go on in a further file


def figures(analysis: Analysis, left_out: dict[str, str]) -> Iterator[tuple[str, Figure]]:
    """Each figure that the results can fill, by file name. `left_out` gets the reason for any other kind."""
    headlines = analysis.results.headlines
    metrics = {"degradation": analysis.shown_metrics(*headlines.tabled), "heatmap": analysis.shown_metrics()}
    metrics["envelope"] = analysis.results.limited_metrics
    for name, kind in KINDS.items():
        files: dict[str, object] = {f"{name}-{_file_name(key)}": key for key in metrics.get(name, ())}
        files = files or {name: analysis.shown_metrics()[0] if kind.of_a_metric else CLEAN}
        try:
            for stem, about in files.items():
                for page, figure in enumerate(_pages(analysis, kind, about), 1):
                    yield f"{stem}{f'-{page}' if page > 1 else ''}.pdf", figure
        except LeftOut as reason:
            left_out[name] = str(reason)


def _file_name(key: str) -> str:
    """A metric's key, which may hold a class's name, as a safe part of a file's name."""
    safe = re.sub(r"[^A-Za-z0-9_]+", "_", key)[:60]
    return key if safe == key else f"{safe}-{digest(key)[:6]}"


def _pages(analysis: Analysis, kind: Kind, about: object) -> Iterator[Figure]:
    """The figure or, if its methods' panels are too tall for a page, as many figures as they need."""
    methods, count = analysis.methods, min(len(analysis.methods), MOST_LINES)
    if not kind.panel_per_method:
        yield from filter(None, [kind.draw(analysis, about, methods)])
        return
    while methods:
        figure = kind.draw(analysis, about, methods[:count])
        height = 72 * figure.get_figheight() if figure else 0
        if figure and height > PAGE_HEIGHT:
            rows, columns = figure.axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
            if rows > 1:
                count = min(count - 1, columns * max(1, int(rows * PAGE_HEIGHT / height)))
                continue
        yield from filter(None, [figure])
        methods = methods[count:]


KINDS = {
    "degradation": Kind(severities.degradation, of_a_metric=True),
    "heatmap": Kind(severities.heatmap, of_a_metric=True, panel_per_method=True),
    "envelope": Kind(envelope_curves, of_a_metric=True),
    "training": Kind(training, of_a_metric=True),
    "learning-curve": Kind(learning_curve, of_a_metric=True),
    "recall": Kind(classes.recall, of_a_metric=False),
    "reliability": Kind(confidence.reliability, of_a_metric=False, panel_per_method=True),
    "risk-coverage": Kind(confidence.risk_coverage, of_a_metric=False),
    "deferral": Kind(uncertainty.deferral, of_a_metric=False, panel_per_method=True),
    "coverage": Kind(uncertainty.coverage, of_a_metric=False, panel_per_method=True),
    "confusion": Kind(classes.confusion, of_a_metric=False, panel_per_method=True),
    "spread": Kind(classes.dice_spread, of_a_metric=False),
    "roc": Kind(operating_point.roc, of_a_metric=False, panel_per_method=True),
    "precision-recall": Kind(operating_point.precision_recall, of_a_metric=False, panel_per_method=True),
    "decision-curve": Kind(operating_point.decision_curve, of_a_metric=False),
    "risks": Kind(operating_point.risks, of_a_metric=False, panel_per_method=True),
    "subgroups": Kind(forest, of_a_metric=False),
}
