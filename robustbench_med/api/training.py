"""The public function that trains."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from robustbench_med.api.keywords import PathLike, SplitKeywords, check_keywords
from robustbench_med.core.keywords import given, one_value_each
from robustbench_med.training.recipe_file import load_recipe
from robustbench_med.training.trainer import train_command


def train(
    recipe: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    seed: int = 42,
    epochs: int | None = None,
    input_size: int | None = None,
    backbone: str | None = None,
    encoder: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "fp32",
    overwrite: bool = False,
    **data_options: Unpack[SplitKeywords],
) -> Path:
    """Train a classifier into the checkpoint `out`, and give its path. The same call resumes it.

    Args:
        recipe: a method's name, or a recipe's TOML file.
        data: a folder, label table, .npz file or dataset name.
        set: any of the recipe's keys, as in `set={"batch_size": 32}`.
    """
    check_keywords(data_options, SplitKeywords)
    own = given(
        epochs=epochs, input_size=input_size, backbone=backbone, encoder=encoder and os.fspath(encoder)
    )
    keywords = {
        "seed": seed,
        "device": device,
        "precision": precision,
        "overwrite": overwrite,
        **data_options,
    }
    train_command(
        load_recipe(os.fspath(recipe), one_value_each([*(set or {}).items(), *own.items()])),
        os.fspath(data),
        Path(out),
        keywords,
    )
    return Path(out)
