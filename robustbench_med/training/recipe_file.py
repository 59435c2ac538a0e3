"""Makes a checked recipe from a method's name or a TOML file, and the user's overrides."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.storage import is_toml, read_toml, validated
from robustbench_med.models.backbones import backbone_config
from robustbench_med.training.methods import METHODS
from robustbench_med.training.recipe import Recipe


def load_recipe(method_or_file: str, overrides: Mapping[str, Any]) -> Recipe:
    is_file = is_toml(method_or_file)
    keys = {**(read_toml(Path(method_or_file)) if is_file else {"method": method_or_file}), **overrides}
    if "method" not in keys:
        raise InputError(f'{method_or_file} names no method. Add a line such as: method = "baseline"')
    if str(keys["method"]) not in METHODS:
        raise unknown("method", str(keys["method"]), METHODS)
    recipe = validated(METHODS[keys["method"]].recipe_type, keys, "recipe")
    if (
        not recipe.robust
        and (idle := [key for key in keys if key.startswith("robust_")])
        and "robust" not in keys
    ):
        raise InputError(
            f"{idle[0]} does nothing without robust. Set robust to true, or to a list of corruptions."
        )
    backbone_config(recipe.backbone)
    return recipe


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
