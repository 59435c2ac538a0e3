"""Columns of findings, in label tables and predictions files: 1 is present, 0 absent and −1 uncertain."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robustbench_med.core import tables
from robustbench_med.core.caveats import caveat
from robustbench_med.core.errors import InputError, listing
from robustbench_med.metrics.multi_label import UNKNOWN
from robustbench_med.options.data import Blank

_MARKS: dict[object, int] = {1: 1, 0: 0, "": 0, -1: UNKNOWN, "true": 1, "false": 0}
# In the tables of CheXpert and MIMIC-CXR, a blank is a finding that the report does not mention.
_OF_CHEXPERT = {
    *("enlarged_cardiomediastinum", "cardiomegaly", "lung_opacity", "lung_lesion", "edema", "consolidation"),
    *("pneumonia", "atelectasis", "pneumothorax", "pleural_effusion", "pleural_other", "fracture"),
    *("support_devices", "no_finding"),
}


def marks_in(column: "pd.Series[str]") -> "pd.Series[float]":
    """A finding's column as 1, 0 and −1; NaN for any other value. A blank is 0.

    Example:
        >>> marks_in(pd.Series(["1.0", "", "-1", "TRUE", "maybe"])).tolist()
        [1.0, 0.0, -1.0, 1.0, nan]
    """
    gists = {text: tables.gist(tables.plain_integer(text.replace("−", "-"))) for text in set(column)}
    return column.map({text: _MARKS.get(gist) for text, gist in gists.items()}).astype(float)


def settled_blank(table: pd.DataFrame, findings: Sequence[str], chosen: Blank | None, path: Path) -> Blank:
    """What the findings' blanks mean: as the user has chosen or, where that is beyond doubt, absent."""
    doubtful = [] if chosen else _with_zeros_and_blanks(table, findings)
    if doubtful and not set(map(tables.column_key, table.columns)) >= _OF_CHEXPERT:
        raise InputError(
            f"{path} has both 0 and blanks for {listing(doubtful)}, so a blank may mean that nobody looked. "
            "Say which it is: --blank absent or --blank unknown"
        )
    blanks = int((table[list(findings)] == "").to_numpy().sum())
    if blanks:
        meaning = "are unknown, and count nowhere" if chosen == "unknown" else "are taken for absent findings"
        caveat(f"{blanks:,} blank labels of {path.name} {meaning}.")
    return chosen or "absent"


def _with_zeros_and_blanks(table: pd.DataFrame, findings: Sequence[str]) -> list[str]:
    found = []
    for finding in findings:
        is_blank = table[finding] == ""
        if is_blank.any() and (marks_in(table[finding][~is_blank]) == 0).any():
            found.append(finding)
    return found
