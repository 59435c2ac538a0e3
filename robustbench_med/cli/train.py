"""`robustmed train`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli.options import (
    compute_options,
    data_options,
    given,
    load_plugins,
    overwrite_option,
    plugin_option,
    splitting_options,
)
from robustbench_med.errors import InputError


@click.command("train")
@click.argument("method", metavar="METHOD|RECIPE.toml")
@click.option("--data", "location", required=True, metavar="PATH", help="Folder, label table, .npz or name.")
@click.option("--out", required=True, type=Path, metavar="CKPT", help="The checkpoint file to write.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=42, help="The training seed.")
@click.option("--epochs", type=int, help="Overrides the recipe.")
@click.option("--input-size", type=int, help="The network's input in pixels. Overrides the recipe.")
@click.option("--backbone", metavar="NAME", help="A timm model. Overrides the recipe.")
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
    seed: int,
    epochs: int | None,
    input_size: int | None,
    backbone: str | None,
    encoder: str | None,
    settings: tuple[str, ...],
    plugin: tuple[Path, ...],
    device: str,
    precision: str,
    overwrite: bool,
    **data: Any,
) -> None:
    """Train a classifier. The same command resumes an interrupted one; torchrun makes it data-parallel."""
    from robustbench_med.data.dataset import open_dataset
    from robustbench_med.data.spec import DataSpec
    from robustbench_med.devices import check_precision, keep_freed_memory
    from robustbench_med.ranks import joined
    from robustbench_med.training.job import Training
    from robustbench_med.training.recipe_file import load_recipe, parse_setting

    keep_freed_memory()
    load_plugins(plugin)
    overrides = dict(map(parse_setting, settings)) | given(
        epochs=epochs, input_size=input_size, backbone=backbone, encoder=encoder
    )
    recipe, spec = load_recipe(method, overrides), DataSpec(**given(**data))
    if out.is_dir():
        raise InputError(f"{out} is a folder. A checkpoint is one file: try --out {out / 'model'}.")
    with joined() as ranks:
        check_precision(precision, target := ranks.device(device))
        Training(recipe, open_dataset(spec), seed, out).run(
            target, precision, overwrite=overwrite, ranks=ranks
        )
