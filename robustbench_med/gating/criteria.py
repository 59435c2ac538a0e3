"""The release gate: regressions against a baseline, and absolute limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from robustbench_med.analysis.results import ADAPTED_NOTE, Results
from robustbench_med.analysis.verdict import Check, Verdict, in_order_of_concern, subjects_of
from robustbench_med.core.conditions import CLEAN, Condition, match_corruption
from robustbench_med.core.errors import InputError, listing
from robustbench_med.gating.limits import Limit, limit_checks
from robustbench_med.gating.regressions import collapse_in, regressions
from robustbench_med.metrics.registry import metrics_named
from robustbench_med.stats.intervals import widest_difference


@dataclass(frozen=True)
class Rules:
    """What the user asks of a run. Each mapping is by metric."""

    tolerances: Mapping[str, float] = field(default_factory=dict)  # beside or in place of the default ones
    maxima: Sequence[tuple[str, float]] = ()  # all apply, even several for one metric
    minima: Sequence[tuple[str, float]] = ()
    corruptions: Sequence[str] = ()  # only these are checked; all if empty
    strict: bool = False  # a check passes only if its confidence bound does

    def __post_init__(self) -> None:
        for metric, number in (*self.tolerances.items(), *self.maxima, *self.minima):
            if not (isinstance(number, Real) and math.isfinite(number)):
                raise InputError(
                    f"A limit or tolerance for {metric} must be a finite number, not {number!r}."
                )


def gate(run: Results, baseline: Results | None, rules: Rules) -> Verdict:
    """Check a run against limits, and against a baseline of the same test."""
    if baseline is None and (rules.tolerances or not (rules.maxima or rules.minima)):
        raise InputError("Give --baseline RUN to compare with, or only --max and --min limits.")
    tolerances, notes = _tolerances(run, rules.tolerances), [*run.notes, *run.input_caveats]
    of_baseline = baseline.input_caveats if baseline else ()
    notes += [f"In the baseline: {caveat}" for caveat in of_baseline if caveat not in run.input_caveats]
    notes += [ADAPTED_NOTE] if ADAPTED_NOTE in run.caveats else []
    if moving := list(filter(run.is_misaligned, run.corruptions)):
        notes.append(
            f"The image moves off its mask under {listing(moving)}. --corruption can leave that out."
        )
    conditions = list(dict.fromkeys([*(baseline.conditions if baseline else ()), *run.conditions]))
    present = list(dict.fromkeys(each.corruption for each in conditions))
    unfinished = {"run": run.unfinished, "baseline": baseline.unfinished if baseline else ()}
    planned = {*present, *(slot.corruption for slots in unfinished.values() for slot in slots)}
    asked = [match_corruption(name, planned) or name for name in rules.corruptions]
    conditions = [each for each in conditions if not asked or each.corruption in asked]
    checks = [
        Check.incomplete(
            slot.model, slot.condition, f"was never computed in the {side}; finish the evaluation"
        )
        for side, slots in unfinished.items()
        for slot in slots
        if not asked or slot.corruption in asked
    ]
    absent = f"is not in the run, which has {listing(present) or 'nothing'}"
    checks += [
        Check.incomplete("any model", Condition(name, 0), absent) for name in asked if name not in present
    ]
    if run.subgroups and not (rules.maxima or rules.minima):
        raise InputError("With --by, the gate holds limits in every subgroup. Give one, with --min or --max.")
    limits = [Limit("max", *pair) for pair in rules.maxima] + [Limit("min", *pair) for pair in rules.minima]
    checks += [*_clean_collapses(run), *limit_checks(run, conditions, limits, rules.strict)]
    if baseline is not None:
        if (
            "net_benefit" in tolerances
            and len({each.threshold for each in (*run.models, *baseline.models)}) > 1
        ):
            raise InputError("Net benefit can be compared only at one threshold. Give --threshold.")
        tested = regressions(run, baseline, conditions, tolerances, strict=rules.strict)
        checks, notes = checks + tested.checks, notes + tested.notes + _class_notes(run)
    checks = checks or [Check.incomplete("any model", CLEAN, "there is nothing to check")]
    return Verdict(
        in_order_of_concern(checks), notes, _criteria(run, baseline, rules, tolerances), subjects_of(run)
    )


def _criteria(
    run: Results, baseline: Results | None, rules: Rules, tolerances: Mapping[str, float]
) -> list[str]:
    """The rules, in sentences."""
    criteria = ["No model has collapsed on clean images."]
    criteria += [f"{name} is at most {limit:g}." for name, limit in rules.maxima]
    criteria += [f"{name} is at least {limit:g}." for name, limit in rules.minima]
    if baseline is not None:
        by_family: dict[str, dict[str, float]] = {}
        for key, tolerance in tolerances.items():
            by_family.setdefault(run.metrics[key].family or key, {})[key] = tolerance
        allowed = [
            f"{name} {tolerance:g}"
            for family, own in by_family.items()
            for name, tolerance in (
                own if len(set(own.values())) > 1 else {family: max(own.values())}
            ).items()
        ]
        criteria.append(
            f"Against {listing(baseline.methods)}: no collapse, and no significant worsening by more than "
            f"{listing(allowed, 100)}."
        )
    if run.subgroups:
        criteria.append(f"The limits also hold in each of {listing(run.subgroups, 200)}.")
    criteria.append(f"Checked under {listing(rules.corruptions, 100) or 'every condition of the run'}.")
    return (
        [*criteria, "Strict: a check passes only if its confidence bound does."] if rules.strict else criteria
    )


def _tolerances(run: Results, asked: Mapping[str, float]) -> dict[str, float]:
    """The metrics' own tolerances, then the user's. One for a class goes before one for all classes."""
    tolerances = {key: each.tolerance for key, each in run.metrics.items() if each.tolerance is not None}
    testable = {key: each for key, each in run.metrics.items() if each.has_interval}
    for name in sorted(asked, key=testable.__contains__):
        if name in run.metrics.keys() - testable:
            raise InputError(
                f"{name} has no test, and so no tolerance. Give it a limit, with --max or --min."
            )
        if asked[name] < 0:
            raise InputError(f"The tolerance for {name} must be 0 or more, whichever way is worse.")
        metrics = metrics_named([name], testable, "metric for a tolerance")
        if any(asked[name] > widest_difference(metric.range) for metric in metrics):
            raise InputError(
                f"--tolerance {name}={asked[name]:g} can never fail. Give a share, not a percentage."
            )
        tolerances |= {metric.name: asked[name] for metric in metrics}
    empty = _classes_without_images(run)
    return {
        key: each
        for key, each in tolerances.items()
        if key in asked or run.metrics[key].class_name not in empty
    }


def _classes_without_images(run: Results) -> list[str]:
    return [name for name, groups in run.basis.groups_by_class.items() if not groups]


def _class_notes(run: Results) -> list[str]:
    notes = []
    if empty := _classes_without_images(run):
        notes.append(f"The test set has no image of {listing(empty)}, so the gate cannot watch that class.")
    if rare := run.basis.rare_classes:
        notes.append(
            f"The test set has too few lesions, patients or images of {listing(rare)} to test a change there."
        )
    return notes


def _clean_collapses(run: Results) -> Iterator[Check]:
    """A model that gives nearly one answer on clean images is of no use, whatever the gate was asked."""
    for method in run.methods:
        if collapse := collapse_in(run.cells(method, CLEAN)):
            yield Check("collapse", method, *CLEAN, None, False, collapse)
