"""Prints the means over severities and over corruptions."""

from collections.abc import Sequence

from robustbench_med.analysis.means import LEFT_OUT_LEVELS, compared_means, has_weight
from robustbench_med.analysis.over_seeds import Estimate, mean_estimates
from robustbench_med.analysis.results import Results
from robustbench_med.analysis.rows import Row
from robustbench_med.core.conditions import SWEEP, amounts
from robustbench_med.core.console import format_value
from robustbench_med.reports.console.printing import print_table
from robustbench_med.reports.console.results import print_by_model, printed_titles
from robustbench_med.reports.console.streams import echo

_RATIO_TITLES = {"corruption_error": "CE", "relative_corruption_error": "RelCE", "be": "BE", "rbe": "rBE"}


def print_summary(results: Results, rows: Sequence[Row]) -> None:
    """Print each model's means, those of any subgroups and, if there are several seeds, each method's."""
    titles = printed_titles(results)
    of_all_images = [row for row in rows if not row.get("subgroup")]
    ratios = {
        key: title
        for key, title in _RATIO_TITLES.items()
        if any(row[key] is not None for row in of_all_images)
    }
    print_by_model(
        of_all_images, ", mean over severities", {"cells": "Cells"}, titles | ratios, "rbe_unstable"
    )
    _print_levels(results, of_all_images)

    of_subgroups = [
        row | {"corruption": f"{row['subgroup']}: {row['corruption']}"}
        for row in rows
        if row.get("subgroup") and row["corruption"] not in results.corruptions
    ]
    models = list(dict.fromkeys((row["model"], row["seed"]) for row in of_all_images))
    of_subgroups.sort(key=lambda row: models.index((row["model"], row["seed"])))
    print_by_model(of_subgroups, ", by subgroup", {"cells": "Cells"}, titles)

    if SWEEP in results.corruptions and len(results.corruptions) > 1:
        echo(f"No mean over corruptions includes {SWEEP}.\n")
    if results.has_several_seeds:
        _print_method_means(results, titles)


def _print_levels(results: Results, rows: Sequence[Row]) -> None:
    """Print the levels that each acquisition fault's mean is over, and say if any are in no mean."""
    by_key = {condition.key: condition for condition in results.conditions}
    lines = dict.fromkeys(
        (row["corruption"], amounts([by_key[key] for key in row["conditions"]]))
        for row in rows
        if row.get("unit")
    )
    if lines:
        print_table("The faults' means are over these levels", ["Fault", "Levels"], list(lines), left=2)
    if any(condition.scale and not has_weight(results, condition) for condition in results.conditions):
        echo(f"{LEFT_OUT_LEVELS}\n")


def _print_method_means(results: Results, titles: dict[str, str]) -> None:
    header = ["Method", "Seeds", *titles.values()]
    for mean in compared_means(results):
        lines = []
        for method, models in results.methods.items():
            estimates = mean_estimates(results, method, mean)
            lines.append([method, str(len(models)), *(_with_deviation(estimates.get(key)) for key in titles)])
        print_table(f"{mean.name}, ± standard deviation over seeds", header, lines, left=1)


def _with_deviation(estimate: Estimate | None) -> str:
    value = format_value(estimate.mean if estimate else None)
    return value if estimate is None or estimate.sd is None else f"{value} ± {estimate.sd:.3f}"
