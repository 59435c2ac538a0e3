"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from robustbench_med.core.keywords import comma_split

if TYPE_CHECKING:
    from robustbench_med.views.options import Views

F = TypeVar("F", bound=Callable[..., Any])


def comma_list(kind: "click.ParamType[Any]") -> dict[str, Any]:
    """Settings for an option that takes `a,b,c` and may be repeated. Its value is None if not given."""

    def split(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[Any, ...] | None:
        items = [item for value in values for item in comma_split(value)]
        if values and not items:
            raise click.BadParameter("it is empty.")
        return tuple(kind.convert(item, param, ctx) for item in items) or None

    return {"multiple": True, "callback": split}


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


fit_options = _together(
    click.option("--size", type=int, help="Protocol size in pixels: 224, or the stored size of arrays."),
    click.option(
        "--fit",
        metavar="crop|squash|pad|FILE.py:NAME",
        help="How an image reaches that size. Default: crop; with masks, squash.",
    ),
)

blank_option = click.option(
    "--blank",
    type=click.Choice(["absent", "unknown"]),
    help="What an empty cell in a finding's column means.",
)

data_options = _together(
    fit_options,
    click.option(
        "--task",
        type=click.Choice(["classification", "multi-label", "segmentation"]),
        help="Default: the model's, or what the data shows.",
    ),
    click.option("--masks", metavar="DIR", help="Where the images' masks are."),
    click.option(
        "--uncertain",
        type=click.Choice(["ignore", "absent", "present"]),
        help="A finding's -1. Default: ignore.",
    ),
    blank_option,
    click.option("--ordinal", is_flag=True, default=None, help="The classes are grades: headline QWK."),
    click.option(
        "--grades", metavar="A,B,C", help="Ordinal classes, lowest first.", **comma_list(click.STRING)
    ),
    click.option("--images", metavar="DIR", help="Where a label table's images are, if not below it."),
    click.option("--id-column", metavar="NAME", help="The label table's column of image ids."),
    click.option("--label-column", metavar="NAME", help="Its column of labels."),
    click.option("--group-column", metavar="NAME", help="Its column of lesions or patients, or none."),
    click.option("--metadata", metavar="TABLE", help="A second table, with each image's lesion or patient."),
    click.option("--group-pattern", metavar="REGEX", help="Its first capture in a path is the patient."),
    click.option("--map-labels", metavar="OLD=NEW,...", help="Rename or merge labels; * is all the others."),
    click.option("--bit-depth", type=click.IntRange(1, 16), help="Of the grey values in 16-bit files."),
    click.option("--skip-unreadable", is_flag=True, default=None, help="Leave out missing or broken images."),
)

splitting_options = _together(
    click.option("--split-seed", type=int, help="The seed of the split, apart from --seed. Default: 0."),
    click.option(
        "--split-by",
        type=click.Choice(["group", "image"]),
        help="Keep each lesion or patient in one split (the default), or let them leak.",
    ),
)

plugin_option = click.option(
    "--plugin", multiple=True, type=Path, metavar="FILE.py", help="Runs it, for its corruptions."
)


def _names_checked_first(command: F) -> F:
    """Refuse a mistyped corruption before the command loads torch. A plugin's names are not known yet."""

    @wraps(command)
    def checked(*args: Any, **settings: Any) -> Any:
        from robustbench_med.core.names import check_corruptions

        if not settings["plugin"]:
            check_corruptions(settings["corruption"] or ())
        return command(*args, **settings)

    return cast(F, checked)


condition_options = _together(
    click.option("--corruption", metavar="A,B", help="See `robustmed list`.", **comma_list(click.STRING)),
    click.option("--severity", metavar="1,3,5", help="Default: 1 to 5.", **comma_list(click.INT)),
    click.option("--sigma", metavar="0.05,0.1", help="Gaussian noise, 0-1 scale.", **comma_list(click.FLOAT)),
    click.option("--suite", multiple=True, metavar="NAME|FILE", help="A built-in suite or a TOML file."),
    click.option(
        "--backend",
        type=click.Choice(["torch", "reference"]),
        default="torch",
        help="Batched code, or the published packages themselves.",
    ),
    plugin_option,
    click.option("--seed", type=int, default=0, help="The seed of the corruptions."),
    _names_checked_first,
)


splits = click.Choice(["test", "val", "train", "all"])
split_option = click.option(
    "--split",
    type=splits,
    help="The images to score. Default: the test split of the model's own data, or of data that brings a "
    "split; all the images of any other data.",
)
limit_option = click.option(
    "--limit", type=click.IntRange(1), metavar="N", help="A fixed sample of N images."
)
device_option = click.option("--device", default="auto", help="auto (CUDA, MPS, CPU), cpu, mps or cuda[:N].")
compute_options = _together(
    device_option,
    click.option("--precision", type=click.Choice(["fp32", "bf16"]), default="fp32", help="Of the network."),
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace what conflicts in --out.")


_diffusion_options = _together(
    click.option(
        "--readout",
        type=click.Choice(["mean", "logit-mean", "single", "encoder"]),
        default="mean",
        help="How a diffusion model's draws become probabilities.",
    ),
    click.option(
        "--sampler", type=click.Choice(["ddim", "ddpm"]), default="ddim", help="Its reverse process."
    ),
    click.option("--draws", type=int, metavar="N", help="Its draws per image. Default: 36."),
    click.option("--steps", type=int, metavar="N", help="Its steps. Default: 10 for ddim, 1000 for ddpm."),
)

_foreign_options = _together(
    click.option("--arch", metavar="NAME", help="Of a state dict: timm's, torchvision:NAME or FILE.py:NAME."),
    click.option("--weights", metavar="KEY", help="Which of its sets of weights. Default: any EMA ones."),
    click.option("--transform", metavar="FILE.py:NAME", help="Your own pipeline, from PIL image to tensor."),
    click.option(
        "--input-size", type=int, metavar="N", help="Without one: its size. Default: the protocol's."
    ),
    click.option("--mean", metavar="R,G,B", help="Its normalisation, 0-1 scale.", **comma_list(click.FLOAT)),
    click.option("--std", metavar="R,G,B", help="Default: ImageNet's.", **comma_list(click.FLOAT)),
    click.option("--classes", metavar="A,B,C", help="The names of its outputs.", **comma_list(click.STRING)),
    click.option(
        "--outputs", type=click.Choice(["logits", "probabilities"]), help="Default: found by a trial."
    ),
    click.option(
        "--accept-class-order",
        is_flag=True,
        default=None,
        help="Go on although the model's outputs fit the labels far better in another order.",
    ),
    click.option("--trust", is_flag=True, help="Run the code that a pickle or a checkpoint holds or names."),
)

# All that describes a model, but for --model itself.
description_options = _together(
    click.option("--name", multiple=True, help="In the results: one for all the models, or one for each."),
    click.option("--train-seed", metavar="1,2,3", help="Of models from elsewhere.", **comma_list(click.INT)),
    _foreign_options,
    click.option("--tta", type=click.Choice(["flips"]), help="Average over each image's flips."),
    click.option("--mc-dropout", type=int, metavar="N", help="Average over N passes with dropout on."),
    _diffusion_options,
)

model_options = _together(
    click.option("--model", "models", required=True, multiple=True, metavar="MODEL..."),
    click.option("--calibration", multiple=True, type=Path, metavar="FILE", help="What `calibrate` wrote."),
    description_options,
)

# Those of a model's options that need data.
with_data_options = _together(
    click.option(
        "--adapt",
        type=click.Choice(["batch-norm", "batch-norm+temperature"]),
        help="Adapt to each condition, on validation images under it.",
    ),
    click.option(
        "--check-against", multiple=True, type=Path, metavar="PREDICTIONS", help="Your own clean predictions."
    ),
)

own_data_option = click.option(
    "--data", metavar="PATH", help="Folder, table, .npz or name. Default: the model's."
)
batch_size_option = click.option("--batch-size", type=click.IntRange(1), default=64, metavar="N")
sweep_options = _together(
    with_data_options,
    own_data_option,
    split_option,
    condition_options,
    limit_option,
    batch_size_option,
    data_options,
    compute_options,
)


calibration_methods = click.Choice(["temperature", "logistic", "isotonic", "histogram"])
calibration_view_options = _together(
    click.option("--calibrate", type=calibration_methods, help="Recalibrate the predictions, on validation."),
    click.option(
        "--fit-on", multiple=True, type=Path, metavar="RUN", help="The same models' validation predictions."
    ),
)
operating_point_options = _together(
    click.option(
        "--positive",
        metavar="A,B",
        help="These classes against the rest; 2+ for grades.",
        **comma_list(click.STRING),
    ),
    click.option("--threshold", type=float, metavar="T", help="Flag a risk of T or more. Default: 0.5."),
    click.option("--at-sensitivity", type=float, metavar="S", help="Or fix it on validation, for this."),
    click.option("--at-specificity", type=float, metavar="S", help="Or for this."),
    click.option("--prevalence", type=float, metavar="P", help="Restate PPV, NPV and net benefit for it."),
)
views_without_metadata = _together(
    calibration_view_options,
    operating_point_options,
    click.option("--by", multiple=True, metavar="COLUMN[:EDGE,...]", help="Also score each subgroup."),
)
view_options = _together(
    views_without_metadata,
    click.option("--metadata", type=Path, metavar="TABLE", help="Has columns for --by that the run lacks."),
)
keep_option = click.option(
    "--keep",
    metavar="A,B",
    help="Columns to store in the run, beside those of --by.",
    **comma_list(click.STRING),
)


def take_views(settings: dict[str, Any], *, leave: str = "") -> "Views":
    """Take the views' options out of a command's settings, but for one that it has another use for."""
    from dataclasses import fields

    from robustbench_med.views.options import Views

    return Views.of(
        {each.name: settings.pop(each.name, None) for each in fields(Views) if each.name != leave}
    )
