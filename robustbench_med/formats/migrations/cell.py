"""Brings the table of a stored cell up to date."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

_LATER_SUMS = ("surface_dice", "true_lesions", "found_lesions", "false_lesions")


def migrated_cell_table(table: pa.Table, classes: Sequence[str]) -> pa.Table:
    """The table with NaN for the sums of a segmentation that were not kept yet. They need the model again."""
    stored = set(table.column_names)
    for class_name in classes:
        if f"hd95_{class_name}" not in stored:
            continue
        for column in (f"{key}_{class_name}" for key in _LATER_SUMS):
            if column not in stored:
                table = table.append_column(column, pa.array(np.full(len(table), np.nan)))
    return table
