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
        method_or_file: the name of a method or a preset, or a TOML file whose key `method` names one.
        overrides: keys that replace the file's and the defaults.
        optional: those of the `overrides` that are meant for any recipe that has a use for them.

    Example:
        >>> recipe = load_recipe("focal", {"epochs": 5})
        >>> recipe.method, recipe.loss, recipe.epochs
        ('baseline', 'focal', 5)
    """
    keys: dict[str, Any] = {"method": method_or_file}
    if is_toml(method_or_file):
        file = Path(method_or_file)
        keys = {key: from_folder(value, file.parent) for key, value in read_toml(file).items()}
    keys |= overrides
    if "method" not in keys:
        raise InputError(f'{method_or_file} names no method. Add a line such as: method = "baseline"')
    name = str(keys["method"])
    if name in PRESETS:
        keys = _with_preset(name, PRESETS[name], keys, optional)
    elif name not in METHODS:
        raise unknown("method", name, [*METHODS, *PRESETS])

    recipe_type = METHODS[keys["method"]].recipe_type
    keys = {
        key: value for key, value in keys.items() if key in recipe_type.model_fields or key not in optional
    }
    recipe = validated(recipe_type, keys, "recipe")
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
    """The key and value of `--set KEY=VALUE`. The value is TOML or, failing that, text.

    Example:
        >>> parse_setting("mixup=0.2"), parse_setting("pretrained=False"), parse_setting("loss=focal")
        (('mixup', 0.2), ('pretrained', False), ('loss', 'focal'))
    """
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not '{setting}'.")
    as_toml = value.lower() if value in ("True", "False") else value
    try:
        return key, tomllib.loads(f"value = {as_toml}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
