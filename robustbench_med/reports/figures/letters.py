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
    """Set matplotlib's style for these results."""
    results = analysis.results
    everywhere = [*analysis.methods, *results.corruptions, *analysis.subgroup_sizes]
    in_figures = [*everywhere, *results.basis.classes]
    in_tables = [*everywhere, analysis.presentation.data_name or results.basis.dataset] if with_tables else []
    in_tables += [results.metrics[key].title for key in analysis.presentation.metrics if with_tables]
    in_tables += [each.name for each in analysis.external if with_tables]
    settings, missing = style("".join(in_figures))
    faults = {
        "LaTeX tables give them as code points, since pdflatex lacks them": list(
            filter(latex.unprintable, in_tables)
        ),
        "figures give them as boxes, since no installed font has them": [
            n for n in in_figures if missing & set(n)
        ],
    }
    if names := dict.fromkeys(name for each in faults.values() for name in each):
        warn(
            f"Some letters of {listing(names, 4)} do not print: {'; '.join(filter(faults.get, faults))}. "
            "Give other names with --rename and --data-name."
        )
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
        yield
