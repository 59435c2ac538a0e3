"""Lines up a user's own predictions with a run's, by the images' ids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustbench_med.core.caveats import NO_PATIENTS, ONLY_LESIONS
from robustbench_med.core.classes import same_classes
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.data.tables.image_lookup import as_path, without_suffix
from robustbench_med.formats.run import Cell
from robustbench_med.runs.predictions.importing import run_of_cells
from robustbench_med.runs.run import Run
from robustbench_med.tasks.task import Targets


def matched_rows(ours: Sequence[str], theirs: Cell, classes: Sequence[str], path: Path) -> dict[int, int]:
    """For the place of each of our ids that a file has, the row that it has there.

    Two ids match if, without suffixes, one is the end of the other's path. Where none does, the files'
    names alone count.
    """
    scored = [
        each
        for each in theirs.classes
        if theirs.task.exclusive or each.casefold() in map(str.casefold, classes)
    ]
    if not same_classes(scored, classes):
        raise InputError(
            f"Class mismatch: {path} has the classes {listing(theirs.classes)}, not {listing(classes)}. "
            "Name its columns prob_<class> after those."
        )
    own, other = ([f"/{without_suffix(as_path(each))}" for each in ids] for ids in (ours, theirs.ids))
    by_name, exact = defaultdict(list), {name: row for row, name in enumerate(theirs.ids)}
    for row, name in enumerate(other):
        by_name[_file_name(name)].append(row)
    alike = [by_name.get(_file_name(name), []) for name in own]
    found = [
        [exact[ours[place]]]
        if ours[place] in exact
        else [row for row in rows if other[row].endswith(own[place]) or own[place].endswith(other[row])]
        for place, rows in enumerate(alike)
    ]
    found = found if any(found) else alike
    rows = {place: each[0] for place, each in enumerate(found) if each}
    if not rows:
        raise InputError(
            f"No id of {path}, such as '{theirs.ids[0]}', is one of these images', such as '{ours[0]}'. "
            "Give it an `id` column with their names, and check --split."
        )
    if max(map(len, found)) > 1 or len(set(rows.values())) < len(rows):
        raise InputError(
            f"The ids of {path} do not tell the images apart. Write each with its folder, as in "
            f"'{ours[min(rows)]}'."
        )
    return rows


def _file_name(path: str) -> str:
    """A path's last part. A number counts as that number, so that row 7 is MedMNIST's `test/000007`."""
    name = path.rpartition("/")[2]
    return name.lstrip("0") if name.isdecimal() else name


def on_images_of(run: Run, imported: Run) -> Run:
    """Imported predictions for just the images of a run, under its ids and groups, so that the two pair."""
    if (ours := next(run.cells(), None)) is None:
        return imported
    path, cells = imported.path, []
    if (task := imported.manifest.protocol.task) != ours.task.name:
        raise InputError(
            f"{path} is of {task}, but {run.path} of {ours.task.name}, so they cannot be compared."
        )
    for theirs in imported.cells():
        rows = matched_rows(ours.ids, theirs, ours.classes, path)
        if missing := [name for place, name in enumerate(ours.ids) if place not in rows]:
            raise InputError(
                f"{path} lacks {len(missing):,} of the {len(ours.ids):,} images of {run.path}: "
                f"{listing(missing, 3)}. Predict on the same images."
            )
        taken = theirs.take(list(rows.values())).in_class_order(ours.classes)
        if other := differing_rows(taken.labels, ours.labels):
            raise InputError(
                f"{path} and {run.path} label {len(other):,} images differently: "
                f"{listing((ours.ids[row] for row in other), 3)}. Check the file's ids and labels."
            )
        cells.append(replace(taken, ids=ours.ids, groups=ours.groups, attributes={}))
    if further := imported.manifest.protocol.n - len(ours.ids):
        note(f"{further:,} images of {path} are not in {run.path}, and are left out.")
    stored = (caveat for model in imported.manifest.models for caveat in model.caveats)
    caveats = [caveat for caveat in dict.fromkeys(stored) if caveat not in (NO_PATIENTS, ONLY_LESIONS)]
    matched = run_of_cells(path, cells, caveats, ordinal=False)
    protocol = matched.manifest.protocol.model_copy(update={"images": run.manifest.protocol.images})
    return replace(matched, manifest=matched.manifest.model_copy(update={"protocol": protocol}))


def differing_rows(first: Targets, second: Targets) -> list[int]:
    """The images whose labels or decisions differ in any way."""
    return list(map(int, np.flatnonzero((first != second).reshape(len(first), -1).any(axis=1))))
