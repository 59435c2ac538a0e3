"""The release gate: regressions against a baseline, and absolute limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Literal

from robustbench_med.analysis.checks import Check, Verdict, subjects_of
from robustbench_med.analysis.over_seeds import over_seeds
from robustbench_med.analysis.regressions import regressions
from robustbench_med.analysis.results import ADAPTED_NOTE, Results
from robustbench_med.core.conditions import CLEAN, Condition, match_corruption
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.metrics.intervals import Resampled
from robustbench_med.metrics.registry import MetricInfo, metrics_named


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
    tolerances, notes = _tolerances(run, rules.tolerances), [*run.notes]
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
    for subgroup, part in run.parts.items():
        found = [
            *_limits(part, conditions, "max", rules.maxima, rules.strict),
            *_limits(part, conditions, "min", rules.minima, rules.strict),
        ]
        checks += [_in_subgroup(each, subgroup, part, rules.strict) if subgroup else each for each in found]
    if baseline is not None:
        if (
            "net_benefit" in tolerances
            and len({each.threshold for each in (*run.models, *baseline.models)}) > 1
        ):
            raise InputError("Net benefit can be compared only at one threshold. Give --threshold.")
        tested = regressions(run, baseline, conditions, tolerances, strict=rules.strict)
        checks, notes = checks + tested.checks, notes + tested.notes + _class_notes(run)
    checks = checks or [Check.incomplete("any model", CLEAN, "there is nothing to check")]
    checks.sort(key=lambda check: (check.passed, check.passed != check.undecided))
    return Verdict(checks, notes, _criteria(run, baseline, rules, tolerances), subjects_of(run))


def _criteria(
    run: Results, baseline: Results | None, rules: Rules, tolerances: Mapping[str, float]
) -> list[str]:
    """The rules, in sentences."""
    criteria = [f"{name} is at most {limit:g}." for name, limit in rules.maxima]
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
        tolerances |= {
            each.name: asked[name] for each in metrics_named([name], testable, "metric for a tolerance")
        }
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


def _in_subgroup(check: Check, subgroup: str, part: Results, strict: bool) -> Check:
    """A subgroup that is too small for an interval is undecided, unless its few images prove a breach."""
    check, metric = replace(check, subgroup=subgroup), part.metrics[check.metric or ""]
    cells = part.cells(check.model, Condition(check.corruption, check.severity))
    too_small = (
        check.bound is None if metric.has_interval else bool(part.basis.rare_classes) or check.value is None
    )
    if not cells or not too_small:
        return check
    if check.value is not None and metric.has_interval:
        bounds = Resampled.mean([cell.resamples[metric.name] for cell in cells]).exact_bounds()
        if bounds and not check.passed and not bounds[0] <= (check.limit or 0) <= bounds[1]:
            return check
    reason = "is too small to tell" if check.value is not None else "has none of the images that it needs"
    message = f"{check.message}; the subgroup ({part.basis.n:,} images) {reason}"
    return replace(check, passed=not strict, undecided=True, message=message)


def _limits(
    run: Results,
    conditions: Sequence[Condition],
    kind: Literal["max", "min"],
    limits: Sequence[tuple[str, float]],
    strict: bool,
) -> Iterator[Check]:
    named = {
        (each.name, limit): each
        for name, limit in limits
        for each in metrics_named([name], run.metrics, "metric")
    }
    for (_, limit), metric in named.items():
        for method in run.methods:
            yield from (_limit(run, method, each, kind, metric, limit, strict) for each in conditions)


def _limit(
    run: Results,
    method: str,
    condition: Condition,
    kind: Literal["max", "min"],
    metric: MetricInfo,
    limit: float,
    strict: bool,
) -> Check:
    """Check a limit on the mean over a method's seeds."""
    cells, sign = run.cells(method, condition), 1 if kind == "max" else -1
    if (
        found := over_seeds(cells, {metric.name: metric}, seen=False).get(metric.name) if cells else None
    ) is None:
        message = "is undefined" if cells else "is missing from the run"
        return Check(kind, method, *condition, metric.name, False, message, limit=limit)
    bound = found.interval[kind == "max"] if found.interval else None
    within = sign * found.mean <= sign * limit
    undecided = strict and within and (bound is None or sign * bound > sign * limit)
    message = f"{found.mean:.4f} is {'within' if within else 'beyond'} the {kind} of {limit:g}"
    if undecided:
        message += ", but it has no interval" if bound is None else f", but its bound of {bound:.4f} is not"
    if within and (
        beyond := [v for cell in cells if sign * (v := cell.values[metric.name] or 0) > sign * limit]
    ):
        warn(f"The mean {metric.name} of {method} under {condition} passes, but a seed has {beyond[0]:.4f}.")
    passed = within and not undecided
    return Check(
        kind,
        method,
        *condition,
        metric.name,
        passed,
        message,
        found.mean,
        limit=limit,
        bound=bound,
        undecided=undecided,
    )
