"""Prints the coverage of conformal sets, for all the cases and for each class."""

from collections.abc import Sequence
from itertools import groupby

from robustbench_med.analysis.promises import coverage_keys, falls_short, promise_of
from robustbench_med.analysis.results import Results
from robustbench_med.analysis.rows import Row, bound_keys, interval_in
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import format_value
from robustbench_med.formats.run import with_seed
from robustbench_med.reports.console.printing import print_table
from robustbench_med.reports.console.streams import echo
from robustbench_med.reports.uncertainty_wording import SHORT, meaning_of_mark


def print_coverage(rows: Sequence[Row], results: Results) -> None:
    """Print a table for each model, with a line for each condition. Without sets it prints nothing."""
    keys, promise = coverage_keys(results), promise_of(results)
    if not keys:
        return

    def marked(row: Row, key: str) -> str:
        has_bounds = results.metrics.keys().isdisjoint(bound_keys(key))  # unless a class is called `low`
        is_short = has_bounds and falls_short(interval_in(row, key), promise)
        return f"{SHORT if is_short else ''}{format_value(row.get(key))}"

    header = ["Condition", *("All" if class_name is None else class_name for class_name in keys)]
    for model, model_rows in groupby(rows, lambda row: with_seed(row["model"], row["seed"])):
        lines = [
            [str(Condition(row["corruption"], row["severity"])), *(marked(row, key) for key in keys.values())]
            for row in model_rows
        ]
        print_table(f"{model}, conformal coverage by class", header, lines, left=1)
    echo(meaning_of_mark(results))
