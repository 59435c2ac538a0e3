"""Gives public functions the declared options as keywords, and their results as DataFrames."""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

import pandas as pd

from robustbench_med.analysis.rows import Row
from robustbench_med.api.evaluated import run_of, with_views_of_tables
from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.keywords import many
from robustbench_med.options.declaration import Option, group_parameters
from robustbench_med.runs.sources import RunSource
from robustbench_med.views import Views

PathLike = str | os.PathLike[str]
Runs = RunSource | pd.DataFrame | Iterable[RunSource | pd.DataFrame]
Result = TypeVar("Result")

_NOT_FIGURES = ("seed", "better", "subgroup")  # the only keys but figures that can be None in every row


def with_option_keywords(function: Callable[..., Result]) -> Callable[..., Result]:
    """Let callers give each option of a function's groups as a keyword of its own.

    A function with the parameter `views: Views` is then called as `function(positive="mel", by="sex")`. Its
    signature and its docstring show those keywords.
    """
    signature, declared_groups = inspect.signature(function), group_parameters(function)
    group_names = {group.name for group in declared_groups}
    plain = [parameter for parameter in signature.parameters.values() if parameter.name not in group_names]

    @wraps(function)
    def called_with_keywords(*args: Any, **keywords: Any) -> Result:
        groups = group_parameters(function)  # anew, since a view may have been registered meanwhile
        known = [
            *(parameter.name for parameter in plain),
            *(option.name for group in groups for option in group.options),
        ]
        for name in keywords:
            if name not in known:
                raise unknown("keyword", name, known, f"See help(robustbench_med.{function.__name__}).")
        arguments = [*args, *(value for name, value in keywords.items() if name != "fit_on")]
        if keywords.get("fit_on") is not None:
            keywords["fit_on"] = run_sources(keywords["fit_on"])
        taken = {group.name: group.take(keywords) for group in groups}
        for name, group in taken.items():
            if isinstance(group, Views):
                taken[name] = with_views_of_tables(arguments, group, known)
        return function(*args, **keywords, **taken)

    options = [option for group in declared_groups for option in group.options]
    vars(called_with_keywords)["__signature__"] = signature.replace(
        parameters=[*plain, *map(_parameter, options)]
    )
    called_with_keywords.__doc__ = "\n".join(
        [f"{inspect.getdoc(function)}\n\nKeyword Args:", *map(_entry, options)]
    )
    return called_with_keywords


def _parameter(option: Option) -> inspect.Parameter:
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.field.default)


def _entry(option: Option) -> str:
    """An option's lines in a docstring."""
    choices = f" One of: {', '.join(option.choices)}." if option.choices else ""
    text = f"{option.name}: {option.field.description}{choices}"
    return textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)


def run_sources(runs: Runs | None) -> list[RunSource]:
    """The runs that a caller gave, as one or as several."""
    if isinstance(runs, Mapping):  # iterating over it would give names, not runs
        raise InputError(f"A run is a path or what load_run returns, not {type(runs).__name__}.")
    given = [runs] if isinstance(runs, pd.DataFrame) else many(runs)
    return [run_of(run) if isinstance(run, pd.DataFrame) else run for run in given]


def data_frame(rows: Sequence[Row]) -> pd.DataFrame:
    """The rows as a table, with NaN for an undefined figure."""
    table = pd.DataFrame(rows)
    return table.astype({key: float for key in table if key not in _NOT_FIGURES and table[key].isna().all()})
