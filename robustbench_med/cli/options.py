"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from robustbench_med.corruptions.suites import Plan

F = TypeVar("F", bound=Callable[..., Any])


def comma_list(kind: "click.ParamType[Any]") -> dict[str, Any]:
    """Settings for an option that takes `a,b,c` and may be repeated. Its value is None if not given."""

    def split(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[Any, ...] | None:
        items = [item.strip() for value in values for item in value.split(",") if item.strip()]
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


data_options = _together(
    click.option("--size", type=int, help="Protocol size in pixels: 224, or the stored size of arrays."),
    click.option("--ordinal", is_flag=True, default=None, help="The classes are grades: headline QWK."),
    click.option("--images", metavar="DIR", help="Where a label table's images are, if not below it."),
    click.option("--id-column", metavar="NAME", help="The label table's column of image ids."),
    click.option("--label-column", metavar="NAME", help="Its column of labels."),
    click.option("--group-column", metavar="NAME", help="Its column of lesions or patients."),
)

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
    click.option(
        "--plugin", multiple=True, type=Path, metavar="FILE.py", help="Runs it, for its corruptions."
    ),
    click.option("--seed", type=int, default=0, help="The seed of the corruptions."),
)


def take_plan(settings: dict[str, Any]) -> "Plan":
    """Take the values of `condition_options`, but for the seed, out of a command's settings."""
    from robustbench_med.corruptions.custom import load_plugin
    from robustbench_med.corruptions.suites import Plan

    for path in settings.pop("plugin"):
        load_plugin(path)
    return Plan(
        corruptions=settings.pop("corruption") or (),
        severities=settings.pop("severity"),
        sigmas=settings.pop("sigma") or (),
        suites=settings.pop("suite"),
        backend=settings.pop("backend"),
    )


split_option = click.option("--split", type=click.Choice(["test", "val", "train", "all"]), default="test")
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


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}
