"""`robustmed errors`."""

from pathlib import Path
from typing import Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.reports.console.printing import print_json, print_table

_WORDS = ("label", "predicted")
_PRINTED = 3  # rows of each model and condition


@click.command("errors", cls=Command)
@click.argument("run", type=Path)
@click.option(
    "--out", required=True, type=Path, metavar="DIR", help="Gets errors.csv and the contact sheets."
)
@click.option(
    "--top", type=click.IntRange(1), default=20, metavar="N", help="Of each model, condition and kind."
)
@click.option("--data", metavar="PATH", help="Where the run's data is now, for the sheets.")
@options.calibration_view_options
@options.operating_point_options
@options.overwrite_option
@options.json_option
def command(
    run: Path, out: Path, top: int, data: str | None, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """List the most confident mistakes, and the images that a corruption flips."""
    import pandas as pd

    from robustbench_med.analysis.mistakes import list_errors
    from robustbench_med.core.console import format_value, note
    from robustbench_med.core.storage import check_free
    from robustbench_med.core.tables import csv_bytes
    from robustbench_med.formats.run import Slot
    from robustbench_med.runs.sources import open_runs

    check_free(out, overwrite)
    opened = open_runs([run], files=True)
    by_run = [list_errors([each], top) for each in options.take_views(settings)(opened)]
    rows = [row for own in by_run for row in own]
    out.mkdir(parents=True, exist_ok=True)
    (out / "errors.csv").write_bytes(
        csv_bytes(pd.DataFrame(rows, columns=None if rows else ["kind", "id"], dtype=object))
    )
    for each, own in zip(opened, by_run, strict=True):
        if own and "label" in own[0] and (each.manifest.dataset or data):
            from robustbench_med.evaluation.pictures.error_sheets import draw_sheets  # it loads torch

            draw_sheets(own, each.manifest, data, out)
    if as_json:
        print_json(rows)
    else:
        shown = [key for key in (*_WORDS, "confidence", "dice", "dice_clean") if rows and key in rows[0]]
        lines = [
            [
                str(Slot.model_validate(row)),
                f"{row['kind']} {row['rank']} of {row['of']:,}",
                row["id"],
                *(row[key] if key in _WORDS else format_value(row[key]) for key in shown),
            ]
            for row in rows
            if row["rank"] <= _PRINTED and (row["kind"] == "flip" or row["corruption"] == "clean")
        ]
        header = ["Model and condition", "", "Image", *(key.replace("_", " ").capitalize() for key in shown)]
        print_table("The worst errors" if rows else "There is no error.", header, lines, left=5)
    note(f"Wrote {out}. Any sheets there show patients' images.")
