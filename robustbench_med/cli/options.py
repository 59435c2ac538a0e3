"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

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

compute_options = _together(
    click.option("--device", default="auto", help="auto (CUDA, then MPS, then CPU), cpu, mps or cuda[:N]."),
    click.option("--precision", type=click.Choice(["fp32", "bf16"]), default="fp32", help="Of the network."),
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace what conflicts in --out.")


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}
