"""Prints results on stdout, as tables or as JSON."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from robustbench_med.stats.results import Row


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> None:
    """The first `left` columns are text, the rest numbers. No cell is ever cut to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(name, justify="left" if index < left else "right") for index, name in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    console = Console(width=10_000, markup=False, highlight=False, emoji=False)
    console.print(title, style="bold")
    console.print(table)
    console.print()


def print_results(rows: Sequence["Row"], *, ordinal: bool, as_json: bool) -> None:
    if as_json:
        print_json(rows)
    else:
        figures: dict[str, str] = {}
        for name, title in _headlines(ordinal).items():
            figures |= {name: title} | ({"ece_floor": "floor"} if name == "ece" else {})
        print_by_model(rows, "", {"severity": "Sev", "n": "n"}, figures, "collapsed")


def print_summary(rows: Sequence["Row"], *, ordinal: bool) -> None:
    ratios = {"corruption_error": "CE", "relative_corruption_error": "RelCE", "be": "BE", "rbe": "rBE"}
    known = {key: title for key, title in ratios.items() if any(row[key] is not None for row in rows)}
    suffix = ", mean over severities"
    print_by_model(rows, suffix, {"cells": "Cells"}, _headlines(ordinal) | known, "rbe_unstable")


def _headlines(ordinal: bool) -> dict[str, str]:
    from robustbench_med.metrics import METRICS, headline_kappa

    shown = ["accuracy", "macro_f1", headline_kappa(ordinal), "auroc", "ece", "nll", "brier"]
    return {name: METRICS[name].title for name in shown}


def print_by_model(
    rows: Sequence["Row"], suffix: str, counts: dict[str, str], figures: dict[str, str], flag: str = ""
) -> None:
    """`counts` and `figures` map keys to titles. The key `flag` is written beside a row where it is true."""
    from robustbench_med.console import format_value

    header = ["Corruption", *counts.values(), *figures.values(), ""]
    for (model, seed), group in groupby(rows, lambda row: (row["model"], row["seed"])):
        lines = [
            [
                row["corruption"] + " (seen)" * bool(row.get("seen")),
                *(f"{row[key]:.10g}" for key in counts),
                *(format_value(row[key]) for key in figures),
                flag if row.get(flag) else "",
            ]
            for row in group
        ]
        print_table((model if seed is None else f"{model} (seed {seed})") + suffix, header, lines, left=1)
