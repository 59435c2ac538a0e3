"""Draws figures with the fonts that users' names need, and warns once of letters that will not print."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.core.errors import listing, warn
from robustbench_med.reports.figures.style import style
from robustbench_med.reports.latex import text as latex


@contextmanager
def styled(analysis: Analysis, *, with_tables: bool) -> Iterator[None]:
    """Set matplotlib's style for these results, and warn of names that the figures or tables cannot print."""
    results = analysis.results
    everywhere = [*analysis.methods, *results.corruptions, *analysis.subgroup_sizes]
    everywhere += dict.fromkeys(condition.unit for condition in results.conditions if condition.unit)
    everywhere += [envelope.corruption for model in results.models for envelope in model.envelopes]
    in_figures = [*everywhere, *results.basis.classes]
    in_tables = []
    if with_tables:
        in_tables = [*everywhere, analysis.presentation.data_name or results.basis.dataset]
        in_tables += [results.metrics[key].title for key in analysis.presentation.metrics]
        in_tables += [other.name for other in analysis.external]
    settings, missing_letters = style("".join(in_figures))
    not_in_tables = [name for name in in_tables if latex.unprintable(name)]
    not_in_figures = [name for name in in_figures if missing_letters & set(name)]
    faults = []
    if not_in_tables:
        faults.append("LaTeX tables give them as code points, since pdflatex lacks them")
    if not_in_figures:
        faults.append("figures give them as boxes, since no installed font has them")
    if faults:
        warn(
            f"Some letters of {listing(dict.fromkeys(not_in_tables + not_in_figures), 4)} do not print: "
            f"{'; '.join(faults)}. Give other names with --rename and --data-name."
        )
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        yield
