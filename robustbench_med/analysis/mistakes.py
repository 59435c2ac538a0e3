"""Single images that models get wrong: the most confident mistakes, and those that a corruption causes."""

from collections.abc import Iterator, Sequence

from robustbench_med.analysis.rows import Row
from robustbench_med.core.errors import InputError
from robustbench_med.formats.run import Cell
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.runs.run import Run
from robustbench_med.tasks.task import WorstCases

DEFAULT_TOP = 20


def list_errors(runs: Sequence[Run], top: int) -> list[Row]:
    """For each model and condition, up to `top` rows of each kind, the worst first.

    A `mistake` is any error. A `flip` is one that the corruption caused. See `Task.worst_cases`.
    """
    if top < 1:
        raise InputError("--top must be at least 1.")
    rows: list[Row] = []
    for run in runs:
        run.warn_if_unfinished()
        positions = {slot: position for position, slot in enumerate(run.manifest.planned)}
        cells = [cell.sorted_by_id() for cell in run.cells()]
        cells.sort(key=lambda cell: positions.get(cell.slot, 0))
        clean_cells = {
            (cell.slot.model, cell.slot.seed): cell for cell in cells if cell.slot.condition.is_clean
        }
        for cell in cells:
            for row in _rows_of(cell, clean_cells.get((cell.slot.model, cell.slot.seed)), top):
                if run.manifest.faults:
                    row["unit"] = cell.slot.condition.scaled(run.manifest.faults).unit
                if run.unit:
                    row |= {"per": run.unit, "images": "|".join(run.images_by_unit[row["id"]])}
                for name, by_id in run.attributes.items():
                    row[f"attribute_{name}"] = by_id.get(row["id"], "")
                rows.append(row)
    return rows


def _rows_of(cell: Cell, clean: Cell | None, top: int) -> Iterator[Row]:
    cases = _worst_cases(cell, clean)
    for kind, images in {"mistake": cases.mistakes, "flip": cases.flips}.items():
        for rank, image in enumerate(images[:top], 1):
            yield {
                "kind": kind,
                **dict(cell.slot),
                "rank": rank,
                "of": len(images),
                "id": cell.ids[image],
                "group": cell.groups[image],
                **{name: values[image] for name, values in cases.columns.items()},
            }


def _worst_cases(cell: Cell, clean: Cell | None) -> WorstCases:
    def sample_of(cell: Cell) -> object:
        return cell.task.sample(cell.labels, cell.probabilities, cell.classes, cell.groups, DEFAULT_BINS)

    cases = cell.task.worst_cases(sample_of(cell), sample_of(clean) if clean else None)
    if cell.answered is None:
        return cases
    # A case that gets no answer is neither right nor wrong.
    answered_twice = (
        cell.answered if clean is None or clean.answered is None else cell.answered & clean.answered
    )
    return cases._replace(
        mistakes=[case for case in cases.mistakes if cell.answered[case]],
        flips=[case for case in cases.flips if answered_twice[case]],
    )
