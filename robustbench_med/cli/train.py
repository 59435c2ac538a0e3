"""`robustmed train`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli.command import Command
from robustbench_med.cli.options import (
    compute_options,
    data_options,
    overwrite_option,
    plugin_option,
    splitting_options,
)
from robustbench_med.core.keywords import given, one_value_each


@click.command("train", cls=Command)
@click.argument("method", metavar="METHOD|RECIPE.toml")
@click.option("--data", "location", required=True, metavar="PATH", help="Folder, label table, .npz or name.")
@click.option("--out", required=True, type=Path, metavar="CKPT", help="The checkpoint file to write.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=42, help="The training seed.")
@click.option("--epochs", type=int, help="Overrides the recipe.")
@click.option("--input-size", type=int, help="The network's input in pixels. Overrides the recipe.")
@click.option("--backbone", metavar="NAME", help="A timm model, or FILE.py:NAME. Overrides the recipe.")
@click.option("--encoder", metavar="CKPT", help="Reuse this diffusion checkpoint's encoder; train the head.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override any recipe key.")
@plugin_option
@splitting_options
@data_options
@compute_options
@overwrite_option
def command(
    method: str,
    out: Path,
    epochs: int | None,
    input_size: int | None,
    backbone: str | None,
    encoder: str | None,
    settings: tuple[str, ...],
    plugin: tuple[Path, ...],
    location: str,
    **keywords: Any,
) -> None:
    """Train a classifier. The same command resumes an interrupted one; torchrun makes it data-parallel."""
    from robustbench_med.core.names import check_method

    if not any(each.partition("=")[0].strip() == "method" for each in settings):
        check_method(method)

    from robustbench_med.compute.ranks import joined
    from robustbench_med.corruptions.custom import load_plugins
    from robustbench_med.training.recipe_file import load_recipe, parse_setting
    from robustbench_med.training.trainer import train_command

    load_plugins(plugin)
    named = given(epochs=epochs, input_size=input_size, backbone=backbone, encoder=encoder)
    recipe = load_recipe(method, one_value_each([*map(parse_setting, settings), *named.items()]))
    with joined() as ranks:
        train_command(recipe, location, out, keywords, ranks)
