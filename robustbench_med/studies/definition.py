"""Reads a study file. All that can be checked without the data is checked here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from robustbench_med.core.errors import InputError, listing, unknown, warn, within
from robustbench_med.core.storage import is_toml, read_toml, validated
from robustbench_med.corruptions.suites import Plan
from robustbench_med.data.readers import is_name
from robustbench_med.data.spec import PATH_KEYS, DataSpec
from robustbench_med.records.calibration import CalibrationMethod
from robustbench_med.records.inference import INFERENCE_KEYS, InferenceSettings, check_all_apply
from robustbench_med.training.methods import METHODS
from robustbench_med.training.recipe import Recipe
from robustbench_med.training.recipe_file import load_recipe

MOST_METHODS = 200


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class _File(_Table):
    description: str = ""
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[42, 123, 999], min_length=1)
    against: str | None = None
    data: dict[str, Any] = {}
    set: dict[str, Any] = {}
    evaluate: dict[str, Any] = {}
    methods: dict[str, dict[str, Any]] = Field(min_length=1)


class _Method(_Table):
    """A method's table. Beside these keys, it takes the inference settings."""

    recipe: str | None = None  # the method's own name if unset
    set: dict[str, Any] = {}
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    calibrate: CalibrationMethod | None = None


class Evaluate(_Table):
    suites: list[str] = []
    corruptions: list[str] = []
    severities: list[int] | None = None
    sigmas: list[float] = []
    backend: str = "torch"
    seed: int = 0
    rng: Literal["device", "portable"] | None = None
    split: Literal["test", "val"] = "test"
    limit: int | None = Field(default=None, ge=1)


@dataclass(frozen=True)
class Entry:
    """A row of the study's tables."""

    name: str
    recipe: Recipe
    calibrate: CalibrationMethod | None
    inference: InferenceSettings


@dataclass(frozen=True)
class Study:
    seeds: Sequence[int]
    entries: Sequence[Entry]
    data: DataSpec
    evaluate: Evaluate
    plan: Plan
    against: str | None


def load_study(
    path: Path, *, data: Mapping[str, Any], settings: Mapping[str, Any], evaluate: Mapping[str, Any]
) -> Study:
    """Read a study, whose paths start at its folder. The other arguments override the file's tables."""
    keys, folder = read_toml(path), path.parent
    with within(str(path)):
        file = validated(_File, keys, "study")
        if repeated := [seed for seed, count in Counter(file.seeds).items() if count > 1]:
            raise InputError(f"The seed {listing(repeated)} is listed twice.")
        entries = _entries(file, folder, settings)
        if file.against is not None and file.against not in (names := [entry.name for entry in entries]):
            raise unknown("method", file.against, names)
        wanted = validated(Evaluate, {**file.evaluate, **evaluate}, "[evaluate] table")
        suites = [str(folder / name) if is_toml(name) else name for name in wanted.suites]
        plan = Plan(wanted.corruptions, wanted.severities, wanted.sigmas, suites, wanted.backend)
        return Study(file.seeds, entries, _data(file.data, folder, data), wanted, plan, file.against)


def _data(table: Mapping[str, Any], folder: Path, overrides: Mapping[str, Any]) -> DataSpec:
    keys = dict(table)
    for key in ("location", *PATH_KEYS):
        if isinstance(value := keys.get(key), str) and not (key == "location" and is_name(value)):
            keys[key] = str(folder / Path(value).expanduser())
    if "location" not in (keys := keys | dict(overrides)):
        raise InputError('It names no data. Give --data, or location = "PATH" under [data].')
    return validated(DataSpec, keys, "[data] table")


def _entries(file: _File, folder: Path, settings: Mapping[str, Any]) -> list[Entry]:
    entries: list[Entry] = []
    for name, table in file.methods.items():
        with within(f"method '{name}'"):
            own, inference = _method(table)
            if len(entries) + prod(map(len, own.vary.values())) > MOST_METHODS:
                raise InputError(f"A study has at most {MOST_METHODS} methods. Split it.")
            source = own.recipe or name
            source = str(folder / source) if is_toml(source) else source
            for values in product(*own.vary.values()):
                varied = dict(zip(own.vary, values, strict=True))
                recipe = _recipe(source, file.set, own.set, settings, varied)
                words = [f"{key}={listing(v) if isinstance(v, list) else v}" for key, v in varied.items()]
                check_all_apply(inference, {recipe.inference_type}, f"{recipe.method} is not one")
                chosen = recipe.inference_type.among(inference)
                entries.append(_checked(Entry(" ".join([name, *words]), recipe, own.calibrate, chosen)))
    known = dict.fromkeys(key for method in METHODS.values() for key in method.recipe_type.model_fields)
    used = {
        key for entry in entries for key in type(entry.recipe).model_fields.keys() - entry.recipe.idle_keys()
    }
    idle = [key for key in {**file.set, **settings} if key not in used]
    if mistyped := [key for key in idle if key not in known]:
        raise unknown("recipe key", mistyped[0], known)
    if idle:
        warn(f"None of the study's methods has {listing(idle)}, so setting that does nothing.")
    _check_distinct(entries)
    return entries


def _method(table: Mapping[str, Any]) -> tuple[_Method, dict[str, Any]]:
    for key in table:
        if key not in (known := [*_Method.model_fields, *INFERENCE_KEYS]):
            raise unknown("key", key, known, f"Choose from: {listing(known)}. Recipe keys go under `set`.")
    own = {key: value for key, value in table.items() if key in _Method.model_fields}
    return validated(_Method, own, "method"), {key: table[key] for key in table if key not in own}


def _recipe(
    source: str,
    common: Mapping[str, Any],
    own: Mapping[str, Any],
    settings: Mapping[str, Any],
    varied: Mapping[str, Any],
) -> Recipe:
    """Merge a method's keys; later ones win. What is set for all applies to those that have the key."""
    optional = {*common, *settings} - {*own, *varied, "method"}
    return load_recipe(source, {**common, **own, **settings, **varied}, optional)


def _checked(entry: Entry) -> Entry:
    recipe, changes = entry.recipe, entry.inference.changes()
    if not entry.name.strip() or not entry.name.isprintable():
        raise InputError("Give it a name of printable characters.")
    if recipe.encoder_source():
        raise InputError(
            "Leave `encoder` out. In a study, each seed trains its own and its variants share it."
        )
    if entry.calibrate and recipe.calibrates:
        raise InputError("A robust recipe calibrates itself. Choose how with robust_calibration.")
    if changes and (entry.calibrate or recipe.calibrates):
        raise InputError(f"A calibration is for the default sampling, so {listing(changes)} cannot change.")
    return entry


def _check_distinct(entries: Sequence[Entry]) -> None:
    for index, entry in enumerate(entries):
        for other in entries[:index]:
            if entry.name.casefold() == other.name.casefold():
                raise InputError(f"Two methods are named '{entry.name}'. Rename one.")
            first, second = ((e.recipe.record(), e.calibrate, e.inference.changes()) for e in (entry, other))
            if first == second:
                raise InputError(f"The methods '{other.name}' and '{entry.name}' are the same. Remove one.")
