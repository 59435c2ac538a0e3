"""What only run folders can show: per-image figures pooled over seeds, and training histories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustbench_med.stats.collection import Collection
from robustbench_med.stats.results import Condition

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Detail:
    """Counts are means over the seeds."""

    counts: Floats  # per confidence bin
    confidence: Floats  # NaN for an empty bin
    accuracy: Floats
    risks: Floats
    confusion: Floats | None


def details(collection: Collection) -> dict[tuple[str, Condition], Detail]:
    found = {}
    for method in collection.methods:
        for condition in collection.conditions:
            if cells := collection.seeds(method, condition):
                counts, *sums = np.mean([cell.reliability for cell in cells], axis=0)
                confidence, accuracy = (total / np.where(counts > 0, counts, np.nan) for total in sums)
                matrices = [cell.confusion for cell in cells if cell.confusion is not None]
                risks = np.mean([cell.risks for cell in cells], axis=0)
                found[method, condition] = Detail(
                    counts, confidence, accuracy, risks, np.mean(matrices, axis=0) if matrices else None
                )
    return found


def histories(collection: Collection) -> list[dict[str, Any]]:
    """An entry per method, seed and stage, with its epochs."""
    entries = []
    for member in collection.members:
        history = member.record.details.get("history", [])
        for stage in dict.fromkeys(epoch["stage"] for epoch in history):
            epochs = [epoch for epoch in history if epoch["stage"] == stage]
            entries.append(
                {"method": member.method, "seed": member.record.seed, "stage": stage, "epochs": epochs}
            )
    return entries
