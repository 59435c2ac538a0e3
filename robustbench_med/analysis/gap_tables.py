"""subgroups.csv and external.csv: a row per method, condition, set of images and metric."""

from collections.abc import Iterator

import pandas as pd

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.external import ExternalCell
from robustbench_med.analysis.rows import Row, gap_columns
from robustbench_med.analysis.subgroups import SubgroupCell
from robustbench_med.core.tables import csv_bytes


def gap_tables(analysis: Analysis) -> dict[str, bytes]:
    """The content of each of the two files that the analysis can fill."""
    files = {"subgroups.csv": list(_subgroup_rows(analysis)), "external.csv": list(_external_rows(analysis))}
    return {name: csv_bytes(pd.DataFrame(rows)) for name, rows in files.items() if rows}


def _subgroup_rows(analysis: Analysis) -> Iterator[Row]:
    for method, by_condition in analysis.subgroups.items():
        for condition, cells in by_condition.items():
            for name, cell in cells.items():
                about = {
                    "method": method,
                    **condition._asdict(),
                    "subgroup": name,
                    "n": analysis.subgroup_sizes[name],
                }
                for key in analysis.results.metrics:
                    marks = {"worst": key in cell.worst_in, "too_small": cell.too_small}
                    yield about | _figure_and_gap(cell, key) | marks


def _external_rows(analysis: Analysis) -> Iterator[Row]:
    for other in analysis.external:
        for method, cells in other.cells.items():
            for condition, cell in cells.items():
                about = {"method": method, **condition._asdict(), "test_set": other.name, "n": other.n}
                for key in analysis.results.metrics:
                    yield about | _figure_and_gap(cell, key)


def _figure_and_gap(cell: SubgroupCell | ExternalCell, key: str) -> Row:
    estimate = cell.estimates.get(key)
    low, high = estimate.interval if estimate and estimate.interval else (None, None)
    figure = {"metric": key, "value": estimate.mean if estimate else None, "low": low, "high": high}
    return figure | gap_columns("gap", cell.gaps.get(key))
