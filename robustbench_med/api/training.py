"""The public function that trains."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robustbench_med.api.keywords import PathLike, with_option_keywords
from robustbench_med.options.training import AllTrainingOptions
from robustbench_med.training.command import train_command


@with_option_keywords
def train(
    recipe: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    set: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    options: AllTrainingOptions,
) -> Path:
    """Train a model into the checkpoint `out`, and give its path. The same call resumes it.

    Args:
        recipe: a method's name, or a recipe's TOML file.
        data: a folder, label table, .npz file or dataset name.
        set: any of the recipe's keys, as in `set={"batch_size": 32}`.
        overwrite: replace a checkpoint at `out` that is of another training.
    """
    train_command(os.fspath(recipe), (set or {}).items(), os.fspath(data), Path(out), options, overwrite)
    return Path(out)
