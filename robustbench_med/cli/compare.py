"""`robustmed compare`."""

from itertools import groupby
from pathlib import Path

import click

from robustbench_med.cli import options
from robustbench_med.cli.output import print_json, print_table
from robustbench_med.errors import InputError, warn


@click.command("compare")
@click.argument("runs", nargs=-1, required=True, type=Path, metavar="RUN...")
@click.option("--against", metavar="METHOD", help="Compare the others with this one. Default: every pair.")
@click.option(
    "--metric", metavar="A,B", help="Default: the headline ones.", **options.comma_list(click.STRING)
)
@click.option(
    "--corruption", metavar="A,B", help="Only these, and their mean.", **options.comma_list(click.STRING)
)
@options.json_option
def command(
    runs: tuple[Path, ...],
    against: str | None,
    metric: tuple[str, ...] | None,
    corruption: tuple[str, ...] | None,
    as_json: bool,
) -> None:
    """Paired differences between methods, with intervals over test images and seeds."""
    from robustbench_med.console import format_value
    from robustbench_med.metrics import METRICS
    from robustbench_med.stats.collection import collect, warn_of_gaps
    from robustbench_med.stats.differences import compare

    collection = collect(runs)
    warn_of_gaps(collection)
    if not (rows := compare(collection, metric, against, corruption)):
        raise InputError("The methods have no condition in common. Evaluate them under the same ones.")
    if any(row["difference"] is not None and not row["counts_seeds"] for row in rows):
        warn("A method with one seed is compared as that one model: another seed may rank differently.")
    if as_json:
        print_json(rows)
        return
    figures = ("value", "against_value", "difference", "difference_low", "difference_high", "p_holm")
    header = ["Corruption", "Sev", "First", "Second", "Diff", "95% low", "high", "p (Holm)", "Better"]
    for (first, second, name), group in groupby(
        rows, lambda row: (row["model"], row["against"], row["metric"])
    ):
        lines = [
            [
                row["corruption"] + " (seen)" * row["seen"],
                f"{row['severity']:g}",
                *(format_value(row[key]) for key in figures),
                row["better"] or "",
            ]
            for row in group
        ]
        print_table(f"{METRICS[name].title}: {first} − {second}", header, lines, left=1)
