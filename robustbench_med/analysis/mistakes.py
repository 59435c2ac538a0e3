"""Single images that models get wrong: the most confident mistakes, and those that a corruption causes."""

from collections.abc import Iterator, Sequence

import numpy as np

from robustbench_med.analysis.rows import Row
from robustbench_med.core.arrays import Floats
from robustbench_med.core.errors import InputError
from robustbench_med.formats.run import Cell
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.metrics.mask_sums import PixelSample
from robustbench_med.runs.run import Run
from robustbench_med.tasks.task import Targets

DEFAULT_TOP = 20


def list_errors(runs: Sequence[Run], top: int) -> list[Row]:
    """For each model and condition, up to `top` rows of each kind, the most confident first.

    A `mistake` is any wrong decision. A `flip` is one for an image that was right when clean.
    """
    if top < 1:
        raise InputError("--top must be at least 1.")
    rows: list[Row] = []
    for run in runs:
        run.warn_if_unfinished()
        place = {slot: index for index, slot in enumerate(run.manifest.planned)}
        cells = sorted(
            (cell.sorted_by_id() for cell in run.cells()), key=lambda cell: place.get(cell.slot, 0)
        )
        clean = {(c.slot.model, c.slot.seed): c for c in cells if c.slot.condition.is_clean}
        for cell in cells:
            before = clean.get((cell.slot.model, cell.slot.seed))
            for row in (_worst_masks if cell.task.dense else _errors_of)(cell, before, top):
                rows.append(
                    row
                    | {f"attribute_{name}": own.get(row["id"], "") for name, own in run.attributes.items()}
                )
    return rows


def _errors_of(cell: Cell, clean: Cell | None, top: int) -> Iterator[Row]:
    cell.task.check_one_label("A list of errors", "Choose a finding: --positive FINDING")
    decided, everyone = _decisions(cell), np.arange(len(cell.ids))
    confidence, wrong = cell.probabilities[everyone, decided], decided != cell.labels
    before = _decisions(clean) if clean else None
    kinds = {"mistake": wrong}
    if before is not None and clean is not cell:
        kinds["flip"] = wrong & (before == cell.labels)
    for kind, among in kinds.items():
        for rank, row in enumerate(sorted(everyone[among], key=lambda each: -confidence[each])[:top], 1):
            image = cell.ids[row]
            yield {
                "kind": kind,
                **dict(cell.slot),
                "rank": rank,
                "of": int(among.sum()),
                "id": image,
                "group": cell.groups[row],
                "label": cell.classes[cell.labels[row]],
                "predicted": cell.classes[decided[row]],
                "confidence": float(confidence[row]),
                "predicted_clean": None if before is None else cell.classes[before[row]],
            }


def dice_by_image(cell: Cell) -> Floats:
    """Each image's Dice, by which its mistakes are ranked. One that is rightly empty has none, and so 1."""
    sample = PixelSample(cell.labels, cell.probabilities, cell.classes, np.arange(len(cell.ids)))
    return np.where(sample.is_scored, sample.dice, 1.0)


def _worst_masks(cell: Cell, clean: Cell | None, top: int) -> Iterator[Row]:
    """Here the mistakes are those with the lowest Dice, and the flips those that lose the most."""
    dice, before = dice_by_image(cell), dice_by_image(clean) if clean else None
    for kind, loss in {"mistake": 1 - dice, **({} if before is None else {"flip": before - dice})}.items():
        among = np.flatnonzero(loss > 0)
        for rank, row in enumerate(among[np.argsort(-loss[among], kind="stable")][:top], 1):
            about = {
                "kind": kind,
                **dict(cell.slot),
                "rank": rank,
                "of": len(among),
                "id": cell.ids[row],
                "group": cell.groups[row],
            }
            yield about | {
                "dice": float(dice[row]),
                "dice_clean": None if before is None else float(before[row]),
            }


def _decisions(cell: Cell) -> Targets:
    return cell.task.decisions(
        cell.task.sample(cell.labels, cell.probabilities, cell.classes, cell.groups, DEFAULT_BINS)
    )
