"""Reads a study file. All that can be checked without the data is checked here."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_med.analysis.presentation import Choices
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, unknown, within
from robustbench_med.core.references import from_folder
from robustbench_med.core.storage import is_toml, read_toml, validated
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.images.fit import UsersFit
from robustbench_med.data.layouts.registry import is_name
from robustbench_med.data.spec import PATH_KEYS, DataSpec, fit_pixels
from robustbench_med.metrics import is_metric_key, metric_names
from robustbench_med.studies.entries import Entry, GivenModels, Table, read_methods
from robustbench_med.training.recipe import Recipe
from robustbench_med.views.options import Views

_Seed = Annotated[int, Field(ge=0, lt=2**32)]


class _File(Table):
    description: str = ""
    seeds: list[_Seed] = Field(default=[42, 123, 999], min_length=1)
    encoder_seed: _Seed | None = None
    against: str | None = None
    data: dict[str, Any] = Field(default={})
    set: dict[str, Any] = Field(default={})
    evaluate: dict[str, Any] = Field(default={})
    views: dict[str, Any] = Field(default={})
    external: dict[str, dict[str, Any]] = Field(default={})
    report: dict[str, Any] = Field(default={})
    methods: dict[str, dict[str, Any]] = Field(min_length=1)


class _Views(Table):
    positive: str | int | list[str | int] | None = None
    threshold: float | None = None
    at_sensitivity: float | None = None
    at_specificity: float | None = None
    prevalence: float | None = None
    by: str | list[str] | None = None


class _Report(Table):
    title: str | None = None
    data_name: str | None = None
    width: float | str | None = None
    metrics: list[str] = Field(default=[])
    rename: dict[str, str] = Field(default={})


class Evaluate(Table):
    suites: list[str] = Field(default=[])
    corruptions: list[str] = Field(default=[])
    severities: list[int] | None = None
    sigmas: list[float] = Field(default=[])
    backend: str = "torch"
    seed: int = 0
    split: Literal["test", "val"] = "test"
    limit: int | None = Field(default=None, ge=1)


@dataclass(frozen=True)
class Study:
    seeds: Sequence[int]
    encoder_seed: int | None  # the seed whose encoders all seeds take; None if each trains its own
    entries: Sequence[Entry]
    ensembles: Mapping[str, Sequence[str]]  # each is the mean of every seed of these methods
    data: DataSpec
    evaluate: Evaluate
    plan: Plan
    against: str | None
    report: Choices
    views: Views
    external: Mapping[str, DataSpec]  # further test sets, each taken whole


def load_study(
    path: Path, *, data: Mapping[str, Any], settings: Mapping[str, Any], evaluate: Mapping[str, Any]
) -> Study:
    """Read a study, whose paths start at its folder. The other arguments override the file's tables."""
    keys, folder = read_toml(path), path.parent
    with within(str(path)):
        file = validated(_File, keys, "study")
        if repeated := [seed for seed, count in Counter(file.seeds).items() if count > 1]:
            raise InputError(f"The seed {listing(repeated)} is listed twice.")
        entries, ensembles = read_methods(file.methods, folder, file.set, settings)
        _check_encoder_seed(file, entries)
        names = [*(entry.name for entry in entries), *ensembles]
        if file.against is not None and file.against not in names:
            raise unknown("method", file.against, names)
        wanted = validated(Evaluate, {**file.evaluate, **evaluate}, "[evaluate] table")
        suites = [str(folder / name) if is_toml(name) else name for name in wanted.suites]
        plan = Plan(wanted.corruptions, wanted.severities, wanted.sigmas, suites, wanted.backend)
        spec = _with_shared_fit(_data(file.data, folder, data), entries)
        report = validated(_Report, file.report, "[report] table")
        for name in report.rename.keys() - set(names):
            raise unknown("method", name, names)
        for key in report.metrics:
            if not is_metric_key(key):
                raise unknown("metric", key, metric_names())
        views = Views.of(validated(_Views, file.views, "[views] table").model_dump())
        external = {name: _external(name, table, folder) for name, table in file.external.items()}
        choices = Choices.of(report.model_dump() | {"metric": report.metrics})
        return Study(
            file.seeds,
            file.encoder_seed,
            entries,
            ensembles,
            spec,
            wanted,
            plan,
            file.against,
            choices,
            views,
            external,
        )


def _check_encoder_seed(file: _File, entries: Sequence[Entry]) -> None:
    if file.encoder_seed is None:
        return
    if file.encoder_seed not in file.seeds:
        raise InputError(
            f"encoder_seed is {file.encoder_seed}. Choose one of the seeds: {listing(file.seeds)}."
        )
    if not any(isinstance(each.origin, Recipe) and each.origin.keeps_its_encoder() for each in entries):
        raise InputError("No method is a diffusion head on a frozen encoder. Leave encoder_seed out.")


def _data(table: Mapping[str, Any], folder: Path, overrides: Mapping[str, Any]) -> DataSpec:
    keys = {key: from_folder(value, folder) if key == "fit" else value for key, value in table.items()}
    for key in ("location", *PATH_KEYS):
        if isinstance(value := keys.get(key), str) and not (key == "location" and is_name(value)):
            keys[key] = str(folder / Path(value).expanduser())
    if "location" not in (keys := keys | dict(overrides)):
        raise InputError('It names no data. Give --data, or location = "PATH" under [data].')
    return validated(DataSpec, keys, "[data] table")


def _external(name: str, table: Mapping[str, Any], folder: Path) -> DataSpec:
    with within(f"[external.{name}]"):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,60}", name):
            raise InputError("Its name becomes a folder's, so use letters, digits, - and _.")
        if "location" not in table or table.keys() & {"size", "fit", "split_seed", "split_by"}:
            raise InputError("Give it a location. It takes its size and fit from [data], and is not split.")
        return _data(table, folder, {})


def _with_shared_fit(spec: DataSpec, entries: Sequence[Entry]) -> DataSpec:
    """Unless the file chooses, take the first half of the methods' transforms for the fit of them all."""
    given = [
        each.origin for each in entries if isinstance(each.origin, GivenModels) and each.origin.transform
    ]
    if not given or "fit" in spec.model_fields_set:
        return spec
    if len({fit_pixels(UsersFit.of(each.options.transform, "transform").key) for each in given}) > 1:
        raise InputError(
            "The methods' transforms resize and crop differently, but a study corrupts one set of images. "
            "Make a study of each, and compare those on clean images."
        )
    note(f"Every method gets the images of {given[0].transform} before their conversion to float.")
    return spec.model_copy(update={"fit": given[0].transform})
