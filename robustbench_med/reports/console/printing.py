"""Prints a table or JSON on stdout."""

import json
from collections.abc import Sequence
from typing import Any

from robustbench_med.reports.console.streams import echo, results_stream


def print_json(value: Any) -> None:
    echo(json.dumps(value, indent=2, allow_nan=False))


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> None:
    """Print a table whose first `left` columns are text. No cell is ever cut to fit the terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(name, justify="left" if index < left else "right") for index, name in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    console = Console(file=results_stream(), width=10_000, markup=False, highlight=False, emoji=False)
    with console.capture() as captured:  # rich itself would answer a closed pipe with exit code 1
        console.print(title, style="bold")
        console.print(table)
    echo(captured.get(), color=console.is_terminal)
