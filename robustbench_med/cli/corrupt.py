"""`robustmed corrupt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.core.errors import InputError

if TYPE_CHECKING:
    from robustbench_med.corruptions.suites import Plan


@click.command("corrupt", cls=Command)
@click.argument("image", required=False, type=Path)
@click.option("--data", metavar="PATH", help="Export a split of this data, in place of IMAGE's sheet.")
@click.option("--out", required=True, type=Path, help="The sheet (.png), or the export's folder.")
@click.option("--split", type=options.splits, default="test", help="The images to export.")
@options.splitting_options
@options.limit_option
@options.condition_options
@options.data_options
@options.device_option
@options.overwrite_option
def command(
    image: Path | None,
    data: str | None,
    out: Path,
    split: str,
    limit: int | None,
    seed: int,
    device: str,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Draw a contact sheet of one IMAGE, or export a corrupted split as PNG files."""
    from robustbench_med.compute.devices import pick_device
    from robustbench_med.core.console import note
    from robustbench_med.core.storage import check_free
    from robustbench_med.corruptions.corruptor import check_size
    from robustbench_med.data.dataset import open_dataset
    from robustbench_med.data.spec import DataSpec, data_options
    from robustbench_med.evaluation.options import take_plan
    from robustbench_med.evaluation.pictures.corrupted import export_split

    if (image is None) == (data is None):
        raise InputError("Give either an IMAGE, for a contact sheet, or --data, for an export.")
    plan = take_plan(settings)
    if not (plan.corruptions or plan.suites or plan.sigmas):
        raise InputError("Say how to corrupt, with --corruption, --suite or --sigma.")
    check_free(out, overwrite)
    if image is not None:
        _draw_sheet(image, plan, settings, seed, out)
    else:
        target = pick_device(device)
        dataset = open_dataset(DataSpec(location=data or "", **data_options(settings)))
        corruptors = plan.corruptors(dataset.record.name)
        check_size(corruptors, dataset.size)
        export_split(dataset, dataset.rows(split, limit), corruptors, seed, target, out)
    note(f"Wrote {out}.")


def _draw_sheet(image: Path, plan: "Plan", settings: dict[str, Any], seed: int, out: Path) -> None:
    from robustbench_med.corruptions.corruptor import check_size
    from robustbench_med.data.images.files import decode_file
    from robustbench_med.data.images.fit import create_fit
    from robustbench_med.evaluation.pictures.corrupted import contact_sheet

    if out.suffix.lower() != ".png" or out.resolve() == image.resolve():
        raise InputError(f"The sheet must be a new .png file, not {out}.")
    corruptors = plan.corruptors("a single image")
    pixels = decode_file(image, create_fit(settings["fit"], settings["size"]), settings["bit_depth"])
    check_size(corruptors, min(pixels.shape[1:]))
    sheet = contact_sheet(pixels, image.stem, corruptors, seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(out)
