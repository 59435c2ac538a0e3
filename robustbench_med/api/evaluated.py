"""Remembers the predictions behind a table that `evaluate` has returned, so that it can stand for its run."""

import weakref
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import pandas as pd

from robustbench_med.core.errors import InputError
from robustbench_med.runs.run import Run
from robustbench_med.views import Views


class _Origin(NamedTuple):
    run: Run  # as it is stored
    views: Views  # under which the table shows it
    rows: pd.DataFrame  # a copy of the table, by which an edit shows


# By the table's identity. A table that is made from it, such as a choice of rows, would need another run.
_origins: dict[int, _Origin] = {}


def remember(table: pd.DataFrame, run: Run, views: Views) -> None:
    """Keep a table's run and views for as long as the table lives."""
    _origins[id(table)] = _Origin(run, views, table.copy())
    weakref.finalize(table, _origins.pop, id(table))


def run_of(table: pd.DataFrame) -> Run:
    """The run that `evaluate` has returned this very table of. Columns may have been added to it."""
    origin = _origins.get(id(table))
    if origin is None or not origin.rows.equals(table.reindex(columns=origin.rows.columns).sort_index()):
        raise InputError(
            "A run is a path or what load_run returns. The very DataFrame that evaluate has returned stands "
            "for one too, but none that is edited or made from it. For several, give a list. To score a "
            "DataFrame of predictions, save it as a file."
        )
    return origin.run


def with_views_of_tables(arguments: Iterable[Any], asked: Views, offered: Collection[str]) -> Views:
    """The views that a call asks for, and those under which any tables among its arguments were evaluated.

    So a summary of a table at an operating point is at that point too. Where the call asks for a view of
    the same kind, that takes the place of the table's.

    Args:
        arguments: of the call. Each may be such a table, or a list with some.
        asked: the call's own views.
        offered: the names of the options that the function takes.
    """
    values = [
        value for given in arguments for value in (given if isinstance(given, list | tuple) else [given])
    ]
    of_tables = [_origins[id(value)].views for value in values if id(value) in _origins]
    if not of_tables:
        return asked
    asked_kinds = {type(view) for view in asked.steps}
    inherited, *of_the_others = (
        [view for view in views.steps if type(view) not in asked_kinds and set(view.given()) <= set(offered)]
        for views in of_tables
    )
    fit_on, *others_fit_on = (list(map(_identity, views.fit_on)) for views in of_tables)
    needs_their_fit = not asked.fit_on and any(view.option_needing_validation for view in inherited)
    if any(steps != inherited for steps in of_the_others) or (
        needs_their_fit and any(other != fit_on for other in others_fit_on)
    ):
        raise InputError(
            "The tables were evaluated under different views, such as a calibration or a threshold. Evaluate "
            "them alike, or give those keywords here, for all of them."
        )
    return asked.replace(
        steps=tuple(sorted([*asked.steps, *inherited], key=lambda view: view.step)),
        fit_on=of_tables[0].fit_on if needs_their_fit else asked.fit_on,
    )


def _identity(source: object) -> object:
    return id(source) if isinstance(source, Run) else str(source)
