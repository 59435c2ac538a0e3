"""Prints the leading figures of a few methods side by side."""

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.marks import COLLAPSED
from robustbench_med.core.conditions import Condition
from robustbench_med.core.console import format_value
from robustbench_med.reports.console.printing import print_table
from robustbench_med.reports.console.streams import echo


def print_overview(analysis: Analysis) -> None:
    """Print one table, with a line for each condition and a column for each leading metric and method."""
    results = analysis.results
    columns = [(key, method) for key in results.headlines.leading for method in analysis.methods]
    header = [f"{results.metrics[key].title}\n{method}" for key, method in columns]

    def figure(condition: Condition, key: str, method: str) -> str:
        estimate = analysis.estimate(method, condition, key)
        mark = COLLAPSED if analysis.has_collapsed(method, condition) else ""
        return mark + format_value(estimate.mean if estimate else None)

    lines = [
        [str(condition), *(figure(condition, key, method) for key, method in columns)]
        for condition in results.conditions
    ]
    title = f"On {results.basis.n:,} test {results.basis.counted}. The report has intervals and more metrics."
    print_table(title, ["Condition", *header], lines, left=1)
    if results.collapsed_methods:
        echo(f"{COLLAPSED} Collapsed: nearly every prediction is one class.")
