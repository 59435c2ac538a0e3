"""The results table: a row of metrics and intervals per model and condition."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.errors import listing, warn
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.classification import collapsed_class
from robustbench_med.metrics.confidence import reliability, selective_risks
from robustbench_med.metrics.scoring import checked_sample, score_sample
from robustbench_med.runs.schema import Cell
from robustbench_med.stats.bootstrap import RESAMPLED, ece_floor, interval, resample

Row = dict[str, Any]
Condition = tuple[str, float]  # corruption, severity
COVERAGES = np.arange(1, 51) / 50
_MOST_CLASSES_DRAWN = 40


@dataclass(frozen=True)
class Measured:
    """All that statistics and figures need of a cell, so that its predictions need not be kept."""

    row: Row
    resamples: dict[str, NDArray[np.float64]]  # the value, then its resamples
    groups: int
    collapse: str | None
    confusion: NDArray[np.float64] | None
    reliability: NDArray[np.float64]
    risks: NDArray[np.float64]  # at `COVERAGES`


def measure(cell: Cell, bins: int = DEFAULT_BINS) -> Measured:
    sample = checked_sample(cell.probabilities, cell.labels, bins)
    resampled, top = resample(sample, cell.groups), collapsed_class(sample)
    row: Row = {**dict(cell.slot), "n": len(cell.ids)}
    for name, value in score_sample(sample, cell.classes).items():
        row[name] = value
        if name in RESAMPLED:
            row[f"{name}_low"], row[f"{name}_high"] = interval(resampled, name) or (None, None)
        if name == "ece":
            row["ece_floor"] = ece_floor(sample)
    return Measured(
        row=row | {"collapsed": top is not None, "seen": cell.seen},
        resamples=resampled.metrics,
        groups=resampled.groups,
        collapse=None if top is None else f"{(sample.predicted == top).mean():.0%} '{cell.classes[top]}'",
        confusion=sample.confusion if len(cell.classes) <= _MOST_CLASSES_DRAWN else None,
        reliability=reliability(sample),
        risks=selective_risks(sample)[np.ceil(COVERAGES * len(cell.ids) - 1e-9).astype(int) - 1],
    )


def result_rows(cells: Iterable[Cell], bins: int = DEFAULT_BINS) -> list[Row]:
    """Score each cell, and warn of those that have collapsed."""
    rows, collapses = [], []
    for cell in cells:
        measured = measure(cell, bins)
        rows.append(measured.row)
        if measured.collapse:
            collapses.append(f"{cell.slot} ({measured.collapse})")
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
