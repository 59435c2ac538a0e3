"""The results table: a row of metrics per model and condition."""

from collections.abc import Iterable
from typing import Any

from robustbench_med.errors import listing, warn
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.classification import collapsed_class
from robustbench_med.metrics.scoring import checked_sample, score_sample
from robustbench_med.runs.schema import Cell

Row = dict[str, Any]


def result_rows(cells: Iterable[Cell], bins: int = DEFAULT_BINS) -> list[Row]:
    """Score each cell, and warn of those that have collapsed."""
    rows, collapses = [], []
    for cell in cells:
        sample = checked_sample(cell.probabilities, cell.labels, bins)
        if (top := collapsed_class(sample)) is not None:
            collapses.append(f"{cell.slot} ({(sample.predicted == top).mean():.0%} '{cell.classes[top]}')")
        metrics = score_sample(sample, cell.classes)
        rows.append({**dict(cell.slot), "n": len(cell.ids), **metrics, "collapsed": top is not None})
    if collapses:
        warn(
            f"Collapse: nearly every prediction is one class for {listing(collapses, 5)}. "
            "Accuracy there only reflects that class's share; read F1 and kappa."
        )
    return rows


def in_reading_order(rows: list[Row]) -> list[Row]:
    """Models and corruptions as they first appear, but clean first and severities rising."""
    models = list(dict.fromkeys((row["model"], row["seed"]) for row in rows))
    names = list(dict.fromkeys(["clean", *(row["corruption"] for row in rows)]))
    return sorted(
        rows,
        key=lambda r: (models.index((r["model"], r["seed"])), names.index(r["corruption"]), r["severity"]),
    )
