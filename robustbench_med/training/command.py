"""What `train` does, for the command line and the Python API alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from robustbench_med.compute.devices import check_precision
from robustbench_med.compute.ranks import ALONE, Ranks
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import one_value_each
from robustbench_med.corruptions.custom import load_plugins
from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.options.training import TrainingOptions
from robustbench_med.training.recipe_file import load_recipe
from robustbench_med.training.trainer import Training


def train_command(
    method: str,
    recipe_keys: Iterable[tuple[str, Any]],
    location: str,
    out: Path,
    options: TrainingOptions,
    overwrite: bool,
    ranks: Ranks = ALONE,
) -> None:
    """Train a method, or a recipe's file, on the data at `location`, into the checkpoint `out`.

    Args:
        recipe_keys: keys of the recipe with the values that override its own.
    """
    load_plugins(options.plugin)
    recipe = load_recipe(method, one_value_each([*recipe_keys, *options.recipe.given().items()]))
    if out.is_dir():
        raise InputError(f"{out} is a folder. A checkpoint is one file: try --out {out / 'model'}.")
    device, precision = ranks.device(options.compute.device), options.compute.precision
    check_precision(precision, device)
    data = open_dataset(DataSpec.at(location, options.data, options.splitting))
    Training(recipe, data, options.seed, out).run(device, precision, overwrite=overwrite, ranks=ranks)
