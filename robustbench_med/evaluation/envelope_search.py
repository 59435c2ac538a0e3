"""Searches each model's envelope under each corruption, and stores the cells and the result in a run.

The searches advance together, a level each round, so that one sweep serves all that a round asks for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from robustbench_med.analysis.envelopes import (
    check_metric_names,
    checked_limits,
    decision_in_words,
    reading_of,
)
from robustbench_med.analysis.measure import measure_cell
from robustbench_med.analysis.results import CellResult, ModelResults, Results
from robustbench_med.core.conditions import CLEAN, SWEEP
from robustbench_med.core.console import note, quietly
from robustbench_med.core.errors import InputError, listing
from robustbench_med.corruptions.acquisition.fault import FAULTS
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, Corruptor
from robustbench_med.corruptions.suites import Plan
from robustbench_med.evaluation.stored import evaluate_sweep, store_searched
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.envelope import SEVERITY, SIGMA, Envelope, Reading
from robustbench_med.formats.run import ModelRecord, Slot
from robustbench_med.gating.answers import floors_on_answers
from robustbench_med.metrics.limits import Limit
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.seen import is_seen
from robustbench_med.runs.writer import write_envelopes
from robustbench_med.stats.level_search import Ladder, Reach, advance
from robustbench_med.views import Views


class Searched(NamedTuple):
    """What `envelope` shows."""

    envelopes: list[Envelope]  # by model, and then by corruption
    clean: Results  # of the same models, under the same views
    folder: Path


@dataclass(frozen=True)
class _Axis:
    """One corruption, along whose levels a search goes."""

    corruption: str
    unit: str
    ladder: Ladder
    on_rungs: Mapping[float, Corruptor]

    @classmethod
    def of(cls, corruptors: Sequence[Corruptor]) -> "_Axis":
        """The axis whose rungs are the levels of these corruptors, which are all of one corruption."""
        name = corruptors[0].condition.corruption
        fault = FAULTS.get(name)
        harmless = fault.harmless if fault else 0
        by_level = {float(corruptor.condition.severity): corruptor for corruptor in corruptors}
        rungs = tuple(level for level in sorted(by_level) if level > harmless)
        if not rungs:
            raise InputError(f"{name} changes nothing at {harmless:g}. Give a higher --level.")
        unit = fault.unit if fault else SIGMA if name == SWEEP else SEVERITY
        return cls(name, unit, Ladder(harmless, rungs, is_continuous=unit != SEVERITY), by_level)

    def corruptor_at(self, level: float) -> Corruptor:
        if level in self.on_rungs:
            return self.on_rungs[level]
        plan = Plan(sigmas=[level]) if self.corruption == SWEEP else Plan(levels={self.corruption: [level]})
        _, corruptor = plan.corruptors(None)  # the first is that of clean images
        return corruptor


@dataclass(frozen=True)
class _Search:
    """One model along one axis, with its readings so far."""

    record: ModelRecord  # as the run stores the model
    viewed: ModelResults  # its clean results, under the views
    axis: _Axis
    limits: tuple[Limit, ...]
    readings: dict[float, Reading] = field(default_factory=dict)

    def __post_init__(self) -> None:
        harmless = self.axis.ladder.harmless
        self.readings[harmless] = reading_of(self.viewed.cells[CLEAN], CLEAN, harmless, self.limits)

    def next_step(self) -> Reach | float:
        """The result, or the level to try next."""
        outcomes = {level: reading.outcome(self.limits) for level, reading in self.readings.items()}
        return advance(self.axis.ladder, outcomes)

    def envelope(self, clean: Results, views: Views) -> Envelope:
        """The result of the finished search."""
        reach, corruption = self.next_step(), self.axis.corruption
        assert isinstance(reach, Reach)
        return Envelope(
            model=self.record.name,
            seed=self.record.seed,
            viewed_as=self.viewed.name,
            decision=decision_in_words(self.viewed),
            view_options=views.as_typed(),
            corruption=corruption,
            unit=self.axis.unit,
            limits=self.limits,
            readings=tuple(self.readings[level] for level in sorted(self.readings)),
            holds_to=reach.holds_to,
            crosses_at=reach.crosses_at,
            holds_to_at_least=reach.holds_throughout,
            crosses_at_at_least=reach.never_crosses,
            seen=is_seen(corruption, self.viewed.seen_corruptions),
            misaligned=clean.is_misaligned(corruption),
        )


@dataclass(frozen=True)
class _ChosenPlan(Plan):
    """Just the corruptors that a search has chosen."""

    chosen: Sequence[Corruptor] = ()

    def corruptors(self, dataset: str | None) -> list[Corruptor]:
        return list(self.chosen)


def search_envelopes(
    sweep: Sweep, limits: Sequence[Limit], out: Path | None, overwrite: bool, views: Views
) -> Searched:
    """Find how far into each corruption of a sweep each of its models meets all the limits.

    Args:
        sweep: its levels of a corruption are the rungs of that corruption's ladder.
        limits: as the user gave them.
        out: the run folder, whose cells are reused. Without it, the folder is one under runs/.
        overwrite: replace whatever conflicts in `out`.
        views: under which the limits are judged.
    """
    axes = _axes_of(sweep)
    check_metric_names(limits)  # only now, since preparing the sweep has run the plugins
    evaluated = evaluate_sweep(_with_corruptors(sweep, [NO_CORRUPTION]), out, overwrite, views)
    assert evaluated is not None
    clean, folder = evaluated.results, evaluated.folder
    checked = checked_limits(limits, clean)
    if floors := floors_on_answers(checked, clean):
        note(
            "The figures are of the answered cases, so half of the cases must be answered too. "
            "--min answered=X replaces that limit."
        )
        checked += checked_limits(floors, clean)
    records = [model.record for model in sweep.models]
    searches = [
        _Search(record, viewed, axis, checked)
        for record, viewed in zip(
            records, _under_views(records, clean, RunFolder(folder), views), strict=True
        )
        for axis in axes
    ]
    while steps := _next_steps(searches):
        corruptors = {corruptor.condition: corruptor for _, _, corruptor in steps}
        slots = [search.record.slot(corruptor.condition) for search, _, corruptor in steps]
        note(f"Trying {listing(corruptors, 6)}.")
        store_searched(_with_corruptors(sweep, list(corruptors.values())), slots, folder, overwrite)
        cells = _measured(RunFolder(folder), slots, views, clean.basis.bins)
        for (search, level, corruptor), cell in zip(steps, cells, strict=True):
            search.readings[level] = reading_of(cell, corruptor.condition, level, checked)
    envelopes = [search.envelope(clean, views) for search in searches]
    write_envelopes(folder, envelopes)
    return Searched(envelopes, clean, folder)


def _axes_of(sweep: Sweep) -> list[_Axis]:
    by_corruption: dict[str, list[Corruptor]] = {}
    for corruptor in sweep.corruptors:
        if not corruptor.condition.is_clean:
            by_corruption.setdefault(corruptor.condition.corruption, []).append(corruptor)
    if not by_corruption:
        raise InputError("Clean images have no levels to search. Name a fault with --corruption.")
    return [_Axis.of(corruptors) for corruptors in by_corruption.values()]


def _with_corruptors(sweep: Sweep, corruptors: Sequence[Corruptor]) -> Sweep:
    """A sweep of the same loaded models and opened data, under other conditions."""
    plan = _ChosenPlan(backend=sweep.options.plan.backend, chosen=corruptors)
    other = Sweep(sweep.models, sweep.data, replace(sweep.options, plan=plan))
    other.own_predictions = sweep.own_predictions
    return other


def _under_views(
    records: Sequence[ModelRecord], clean: Results, folder: RunFolder, views: Views
) -> list[ModelResults]:
    """Each of these models among the clean results, where a calibration may have given it another name."""
    with quietly():
        (viewed,) = views([folder.load().only([record.slot(CLEAN) for record in records])])
    by_key = {(model.name, model.seed): model for model in clean.models}
    return [by_key[record.key] for record in viewed.manifest.models]


def _next_steps(searches: Sequence[_Search]) -> list[tuple[_Search, float, Corruptor]]:
    """Each search that is unfinished, with the level that it asks for and the corruptor of that."""
    steps = ((search, search.next_step()) for search in searches)
    return [
        (search, step, search.axis.corruptor_at(step))
        for search, step in steps
        if not isinstance(step, Reach)
    ]


def _measured(folder: RunFolder, slots: Sequence[Slot], views: Views, bins: int) -> list[CellResult]:
    """The figures of some stored cells under the views, in the order of the slots."""
    cells = [folder.cell(slot) for slot in slots]
    run = replace(folder.load().only(slots), cells=lambda: iter(cells))
    with quietly():  # all was said of the clean cells
        (viewed,) = views([run])
        return [measure_cell(cell, bins) for cell in viewed.cells()]
