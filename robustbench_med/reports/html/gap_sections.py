"""The page's sections on subgroups and on external data. See `sections`."""

from robustbench_med.analysis.external import ExternalCell
from robustbench_med.analysis.subgroups import SubgroupCell
from robustbench_med.reports import wording
from robustbench_med.reports.html.page_content import Json, Page, figure_json


def subgroups(page: Page) -> Json | None:
    """Each subgroup's figures. `cells` is by method, then by scope, then by subgroup."""
    analysis = page.analysis
    if not analysis.subgroups:
        return None

    def content(cells: dict[str, SubgroupCell]) -> list[Json]:
        return [{"metrics": _figures_and_gaps(page, cell), "worst": cell.worst_in} for cell in cells.values()]

    cells = [page.by_scope(analysis.subgroups[method], content) for method in analysis.methods]
    return {"sizes": list(analysis.subgroup_sizes.items()), "n": analysis.results.basis.n, "cells": cells}


def external(page: Page) -> Json | None:
    """The figures on each other test set, whose `cells` are by method, and then by scope."""
    analysis = page.analysis
    if not analysis.external:
        return None
    others, basis = [], analysis.results.basis
    for other in analysis.external:
        cells = [
            page.by_scope(other.cells.get(method, {}), lambda cell: _figures_and_gaps(page, cell))
            for method in analysis.methods
        ]
        others.append({"title": f"{other.name} ({other.n:,} {basis.counted})", "cells": cells})
    return {
        "first": f"{wording.data_name(analysis)} ({basis.n:,} {basis.counted})",
        "others": others,
        "caveats": [caveat for other in analysis.external for caveat in other.caveats],
    }


def _figures_and_gaps(page: Page, cell: SubgroupCell | ExternalCell) -> Json:
    """By metric: the figure, and the gap with any bounds."""
    content = {}
    for key, estimate in cell.estimates.items():
        if key in page.metrics:
            gap = cell.gaps.get(key)
            content[key] = [figure_json(estimate), [gap.difference, *(gap.interval or ())] if gap else None]
    return content
