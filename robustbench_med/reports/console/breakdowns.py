"""Prints a model's figures by class and by subgroup."""

from collections.abc import Sequence
from itertools import groupby

from robustbench_med.analysis.results import Results
from robustbench_med.analysis.rows import Row, condition_of, interval_in
from robustbench_med.analysis.subgroups import clearly_lags
from robustbench_med.core.console import format_value
from robustbench_med.formats.run import with_seed
from robustbench_med.reports.console.printing import print_table


def format_interval(row: Row, key: str) -> str:
    """As in "[0.812, 0.874]"; empty where the row has no interval for the key."""
    interval = interval_in(row, key)
    return f"[{', '.join(map(format_value, interval))}]" if interval else ""


def title_of_n(results: Results) -> str:
    """The head of the column that counts the cases: `n` for images, or else as in `Lesions`."""
    return results.basis.counted.capitalize() if results.basis.per else "n"


def title_of_severity(rows: Sequence[Row]) -> str:
    """The head of the column of severities, in which an acquisition fault has its level."""
    has_level = {bool(row.get("unit")) for row in rows if row["corruption"] != "clean"}
    return "Sev" if True not in has_level else "Sev or level" if False in has_level else "Level"


def _per_unit(results: Results) -> str:
    return f", per {results.basis.per}" if results.basis.per else ""


def print_classes(rows: Sequence[Row], results: Results) -> None:
    """Print the clean figures of each class, where a headline metric is a mean of such."""
    families = list(filter(results.is_mean_of_classes, results.headlines.printed))
    if not families:
        return
    has_thresholds = any(model.thresholds for model in results.models)
    header = [
        "Class",
        *(["Threshold"] if has_thresholds else []),
        *(results.metrics[family].title for family in families),
    ]
    for row in rows:
        if row["corruption"] != "clean":
            continue
        lines = []
        for name in results.basis.classes:
            keys = [f"{family}_{name}" for family in families]
            if all(key in row for key in keys):
                threshold = [f"{row[f'threshold_{name}']:.6g}"] if has_thresholds else []
                figures = [f"{format_value(row[key])} {format_interval(row, key)}" for key in keys]
                lines.append([name, *threshold, *figures])
        print_table(
            f"{with_seed(row['model'], row['seed'])} by class, clean{_per_unit(results)}",
            header,
            lines,
            left=len(header),
        )


def print_subgroups(rows: Sequence[Row], results: Results) -> None:
    """Print each subgroup under a model's first condition, and under every condition those that lag."""
    for model, group in groupby(rows, lambda row: with_seed(row["model"], row["seed"])):
        model_rows = list(group)
        _print_first_condition(model, model_rows, results)
        _print_worst(model, model_rows, results)


def _print_first_condition(model: str, rows: Sequence[Row], results: Results) -> None:
    keys, first = results.headlines.leading, _condition(rows[0])
    lines = []
    for row in rows:
        if _condition(row) == first:
            figures = [text for key in keys for text in _value_and_interval(row, key)]
            lines.append([row["subgroup"], str(row["n"]), *figures, "too small" if row["too_small"] else ""])
    heads = [text for key in keys for text in (results.metrics[key].title, "95% interval")]
    print_table(f"{model} by subgroup, {first}", ["Subgroup", title_of_n(results), *heads, ""], lines, left=1)


def _print_worst(model: str, rows: Sequence[Row], results: Results) -> None:
    lines = []
    for row in rows:
        for key in results.headlines.leading:
            metric = results.metrics[key]
            lags = clearly_lags(interval_in(row, f"gap_{key}"), metric)
            if lags or key in row["worst_in"]:
                about = [_condition(row), metric.title, row["subgroup"], format_value(row[key])]
                lines.append([*about, *_value_and_interval(row, f"gap_{key}"), "clear" if lags else ""])
    if lines:
        header = ["Condition", "Metric", "Subgroup", "Value", "Gap to the rest", "Corrected interval", ""]
        title = f"{model}{_per_unit(results)}: the worst subgroup of each column, and any that clearly lags"
        print_table(title, header, lines, left=3)


def _value_and_interval(row: Row, key: str) -> list[str]:
    return [format_value(row[key]), format_interval(row, key)]


def _condition(row: Row) -> str:
    return str(condition_of(row))
