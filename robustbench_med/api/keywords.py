"""The groups of keywords that several public functions take, and the DataFrames that they give."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypedDict

import pandas as pd

from robustbench_med.analysis.rows import Row
from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.keywords import many
from robustbench_med.runs.sources import RunSource
from robustbench_med.views.options import Views

PathLike = str | os.PathLike[str]
Runs = RunSource | Iterable[RunSource]
_NOT_FIGURES = ("seed", "better", "subgroup")  # the only keys but figures that can be None in every row


class ViewKeywords(TypedDict, total=False):
    """The options of the views."""

    calibrate: str | None
    fit_on: Runs | None
    positive: str | int | Sequence[str | int] | None
    threshold: float | None
    at_sensitivity: float | None
    at_specificity: float | None
    prevalence: float | None
    by: str | Sequence[str] | None
    metadata: PathLike | None


class DataKeywords(TypedDict, total=False):
    """The options that say how to read a dataset."""

    size: int | None
    fit: str | None
    ordinal: bool
    grades: Sequence[str] | None
    images: PathLike | None
    id_column: str | None
    label_column: str | None
    group_column: str | None
    metadata: PathLike | None
    group_pattern: str | None
    map_labels: Mapping[str, str] | str | None
    bit_depth: int | None
    task: Literal["classification", "multi-label", "segmentation"] | None
    masks: PathLike | None
    uncertain: Literal["ignore", "absent", "present"] | None
    blank: Literal["absent", "unknown"] | None
    skip_unreadable: bool


class SplitKeywords(DataKeywords, total=False):
    """The same, with those that say how to split it."""

    split_seed: int
    split_by: Literal["group", "image"]


class ModelKeywords(DataKeywords, total=False):
    """The options that say how to read a dataset, with those that describe a model."""

    name: str | None
    train_seed: int | None
    arch: str | None
    weights: str | None
    transform: str | Callable[..., object] | None
    input_size: int | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    classes: Sequence[str] | None
    outputs: str | None
    trust: bool
    accept_class_order: bool
    check_against: PathLike | None
    tta: str | None
    mc_dropout: int | None
    adapt: str | None
    readout: str
    sampler: str
    draws: int
    steps: int | None


def check_keywords(keywords: Mapping[str, object], kind: type) -> None:
    """Refuse a keyword that is not in its group."""
    for key in keywords:
        if key not in kind.__annotations__:
            raise unknown("keyword", key, kind.__annotations__, "See docs/python.md.")


def run_sources(runs: Runs | None) -> list[RunSource]:
    """The runs that a caller gave, as one or as several."""
    if isinstance(runs, pd.DataFrame | Mapping):  # iterating over these would give names, not runs
        raise InputError(f"A run is a path or what load_run returns, not {type(runs).__name__}.")
    return many(runs)


def views_of(keywords: ViewKeywords) -> Views:
    check_keywords(keywords, ViewKeywords)
    return Views.of({**keywords, "fit_on": run_sources(keywords.get("fit_on"))})


def data_frame(rows: Sequence[Row]) -> pd.DataFrame:
    """The rows as a table, with NaN for an undefined figure."""
    table = pd.DataFrame(rows)
    return table.astype({key: float for key in table if key not in _NOT_FIGURES and table[key].isna().all()})
