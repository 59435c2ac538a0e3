"""subgroups.csv and external.csv: a row per method, condition, set of images and metric."""

from collections.abc import Iterator

import pandas as pd

from robustbench_med.analysis.analysis import Analysis
from robustbench_med.analysis.external import ExternalCell
from robustbench_med.analysis.rows import Row
from robustbench_med.analysis.subgroups import SubgroupCell
from robustbench_med.core.conditions import Condition
from robustbench_med.core.tables import csv_bytes


def gap_tables(analysis: Analysis) -> dict[str, bytes]:
    """The content of each of the two files that the analysis can fill."""
    subgroups = [
        row | {"worst": row["metric"] in cell.worst_in, "too_small": cell.too_small}
        for method, conditions in analysis.subgroups.items()
        for condition, cells in conditions.items()
        for name, cell in cells.items()
        for row in _rows(
            analysis, method, condition, {"subgroup": name, "n": analysis.subgroup_sizes[name]}, cell
        )
    ]
    external = [
        row
        for other in analysis.external
        for method, conditions in other.cells.items()
        for condition, cell in conditions.items()
        for row in _rows(analysis, method, condition, {"test_set": other.name, "n": other.n}, cell)
    ]
    files = {"subgroups.csv": subgroups, "external.csv": external}
    return {name: csv_bytes(pd.DataFrame(rows)) for name, rows in files.items() if rows}


def _rows(
    analysis: Analysis, method: str, condition: Condition, images: Row, cell: SubgroupCell | ExternalCell
) -> Iterator[Row]:
    for key in analysis.results.metrics:
        found, gap = cell.estimates.get(key), cell.gaps.get(key)
        row = {
            "method": method,
            **condition._asdict(),
            **images,
            "metric": key,
            "value": found and found.mean,
        }
        row |= zip(("low", "high"), (found and found.interval) or (None, None), strict=True)
        row["gap"] = gap and gap.difference
        yield row | dict(zip(("gap_low", "gap_high"), (gap and gap.interval) or (None, None), strict=True))
