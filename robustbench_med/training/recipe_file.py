"""Makes a checked recipe from a method's name or a TOML file, and the user's overrides."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.names import PRESETS
from robustbench_med.core.references import from_folder
from robustbench_med.core.storage import is_toml, read_toml, validated
from robustbench_med.training.methods.registry import METHODS
from robustbench_med.training.recipe import Recipe


def load_recipe(method_or_file: str, overrides: Mapping[str, Any], optional: Collection[str] = ()) -> Recipe:
    """Make a recipe. A recipe file's FILE.py:NAME starts at that file's folder.

    Args:
        optional: those of the `overrides` that are meant for any recipe that has a use for them.
    """
    keys: dict[str, Any] = {"method": method_or_file}
    if is_toml(method_or_file):
        file = Path(method_or_file)
        keys = {key: from_folder(value, file.parent) for key, value in read_toml(file).items()}
    if "method" not in (keys := keys | dict(overrides)):
        raise InputError(f'{method_or_file} names no method. Add a line such as: method = "baseline"')
    if preset := PRESETS.get(name := str(keys["method"])):
        keys = _with_preset(name, preset, keys, optional)
    elif name not in METHODS:
        raise unknown("method", name, [*METHODS, *PRESETS])
    kind = METHODS[keys["method"]].recipe_type
    keys = {key: value for key, value in keys.items() if key in kind.model_fields or key not in optional}
    recipe = validated(kind, keys, "recipe")
    for key, needed in recipe.idle_keys().items():
        if key in keys and key not in optional and needed not in keys:
            advice = " Set robust to true, or to a list of corruptions." if needed == "robust" else ""
            raise InputError(f"{key} does nothing without {needed}.{advice}")
    recipe.check_code()
    return recipe


def _with_preset(
    name: str, preset: Mapping[str, Any], keys: Mapping[str, Any], optional: Collection[str]
) -> dict[str, Any]:
    """The baseline's keys for a preset. Its strength may be set, but it cannot become another method."""
    ((key, value),) = preset.items()
    asked = keys.get(key, value)
    if isinstance(value, float) and asked:
        value = asked
    if asked != value and key not in optional:
        raise InputError(f"With {key} = {asked!r}, it is no longer {name}. Start from baseline.")
    return {**keys, key: value, "method": "baseline"}


def parse_setting(setting: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML or, failing that, text."""
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not '{setting}'.")
    try:
        return key, tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")[
            "value"
        ]
    except tomllib.TOMLDecodeError:
        return key, value
