"""The same methods on other test sets, and how their figures differ from those on the first."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from robustbench_med.analysis.over_seeds import Estimate, over_seeds
from robustbench_med.analysis.results import Results
from robustbench_med.analysis.subgroups import Gap
from robustbench_med.core.caveats import caveat, collected_caveats
from robustbench_med.core.conditions import Condition, StoredCondition
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.core.storage import Record
from robustbench_med.runs.run import Run
from robustbench_med.runs.sources import EXTERNAL
from robustbench_med.views.validation import shared_images


class ExternalCell(Record):
    """One method on another test set, under one condition."""

    estimates: dict[str, Estimate]
    gaps: dict[str, Gap]  # from the first test set


class External(Record):
    """Another test set."""

    name: str
    n: int
    absent: tuple[str, ...]  # the classes that it has no image of
    cells: dict[str, dict[StoredCondition, ExternalCell]]  # by method
    caveats: tuple[str, ...] = ()


def by_test_set(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs of each test set. Those of one dataset stay together, however else they differ."""
    sets: list[list[Run]] = []
    for run in runs:
        if same := next((each for each in sets if _are_of_one_dataset(each[0], run)), None):
            same.append(run)
        else:
            sets.append([run])
    return sets


def _are_of_one_dataset(first: Run, second: Run) -> bool:
    one, other = first.manifest, second.manifest
    if one.protocol.images == other.protocol.images:
        return True
    if one.dataset and other.dataset:
        same_place = one.dataset.spec.location == other.dataset.spec.location
        return same_place or one.dataset.fingerprint == other.dataset.fingerprint
    cells = [cell for run in (first, second) for cell in islice(run.cells(), 1)]
    return len(cells) < 2 or shared_images(*cells) > 0


def name_of(runs: Sequence[Run]) -> str:
    """A study's name for a test set, else that of its data, else that of its run."""
    folder, data = Path(runs[0].path).resolve().name, runs[0].manifest.dataset
    return folder.removeprefix(EXTERNAL) if folder.startswith(EXTERNAL) or not data else data.name


def external_of(name: str, other: Results, first: Results) -> External:
    """The figures of those of the first test set's methods that the other has too."""
    with collected_caveats() as of_matching:
        pairs = {method: _counterpart(method, first, other) for method in first.methods}
    if not any(pairs.values()):
        raise InputError(
            f"The runs are of different test sets, and those on {name} ({listing(other.methods, 4)}) have "
            f"no method "
            f"of the first ({listing(first.methods, 4)}). Evaluate the same models on both, under the same "
            f"--name."
        )
    if strangers := [method for method in other.methods if method not in pairs.values()]:
        warn(f"{listing(strangers)} of {name} is left out, since the first test set has no such method.")
    cells = {
        method: {
            each: _cell(other, theirs, first, method, each)
            for each in other.conditions
            if other.cells(theirs, each)
        }
        for method, theirs in pairs.items()
        if theirs
    }
    absent = tuple(each for each, groups in other.basis.groups_by_class.items() if not groups)
    caveats = (
        [f"{name} has no image of {listing(absent)}, so means over classes are over fewer."] if absent else []
    )
    said_of_first = (*first.caveats, *first.input_caveats)
    caveats += [
        f"{name}: {own}" for own in (*other.caveats, *other.input_caveats) if own not in said_of_first
    ]
    caveats += of_matching
    return External(name=name, n=other.basis.n, absent=absent, cells=cells, caveats=tuple(caveats))


def _counterpart(method: str, first: Results, other: Results) -> str | None:
    """The other's method with the same weights or, where any are not known, with the same name."""
    ours = {model.weights for model in first.methods[method]}
    weighed = {name: {model.weights for model in models} for name, models in other.methods.items()}
    if None not in ours and (same := [name for name, theirs in weighed.items() if theirs == ours]):
        return method if method in same else same[0]
    if method in weighed and None not in (*ours, *weighed[method]):
        caveat(
            f"The models called {method} differ between the test sets, in their weights, seeds or options."
        )
    if (
        method not in weighed
        and len(first.methods) == len(weighed) == 1
        and None in ours.union(*weighed.values())
    ):
        caveat(f"'{next(iter(weighed))}' on the other test set is taken for the same model as '{method}'.")
        return next(iter(weighed))
    return method if method in weighed else None


def _cell(other: Results, theirs: str, first: Results, method: str, condition: Condition) -> ExternalCell:
    own, before = (
        over_seeds(cells, side.metrics, seen=any(cell.seen for cell in cells))
        if (cells := side.cells(name, condition))
        else {}
        for side, name in ((other, theirs), (first, method))
    )
    gaps = {key: Gap.between(own.get(key), before.get(key), each) for key, each in first.metrics.items()}
    return ExternalCell(estimates=own, gaps={key: gap for key, gap in gaps.items() if gap})
