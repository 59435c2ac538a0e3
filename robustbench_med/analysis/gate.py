"""The release gate: regressions against a baseline, and absolute limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist
from typing import Literal

from robustbench_med.analysis.comparisons import by_seed
from robustbench_med.analysis.differences import ALPHA, Difference, difference, holm
from robustbench_med.analysis.means import mean_of_all
from robustbench_med.analysis.results import Results
from robustbench_med.core.conditions import CLEAN, Condition, match_corruption
from robustbench_med.core.errors import InputError, listing
from robustbench_med.metrics.intervals import FEWEST_GROUPS
from robustbench_med.metrics.registry import metrics_named

_POWER = 0.8


@dataclass(frozen=True)
class Rules:
    """What the user asks of a run. Each mapping is by metric."""

    tolerances: Mapping[str, float] = field(default_factory=dict)  # beside or in place of the default ones
    maxima: Mapping[str, float] = field(default_factory=dict)
    minima: Mapping[str, float] = field(default_factory=dict)
    corruptions: Sequence[str] = ()  # only these are checked; all if empty

    def __post_init__(self) -> None:
        for metric, number in (*self.tolerances.items(), *self.maxima.items(), *self.minima.items()):
            if not (isinstance(number, Real) and math.isfinite(number)):
                raise InputError(
                    f"A limit or tolerance for {metric} must be a finite number, not {number!r}."
                )


@dataclass(frozen=True)
class Check:
    """One thing that the gate looked at."""

    kind: Literal["regression", "max", "min", "complete"]
    model: str
    corruption: str
    severity: float
    metric: str | None
    passed: bool
    message: str
    value: float | None = None
    baseline: float | None = None
    limit: float | None = None  # or the tolerance
    p_holm: float | None = None
    detectable: float | None = None  # the smallest worsening that would be caught 4 times in 5

    @property
    def title(self) -> str:
        return listing(
            filter(None, [self.model, str(Condition(self.corruption, self.severity)), self.metric])
        )


@dataclass(frozen=True)
class Verdict:
    """The gate's checks, and notes on what it could not see. It is true if it passed."""

    checks: list[Check]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed


def gate(run: Results, baseline: Results | None, rules: Rules) -> Verdict:
    """Check a run against limits, and against a baseline of the same test."""
    if baseline is None and (rules.tolerances or not (rules.maxima or rules.minima)):
        raise InputError("Give --baseline RUN to compare with, or only --max and --min limits.")
    tolerances = _tolerances(run, rules.tolerances)
    conditions = list(dict.fromkeys([*(baseline.conditions if baseline else ()), *run.conditions]))
    present = list(dict.fromkeys(each.corruption for each in conditions))
    planned = {*present, *(slot.corruption for slot in run.unfinished)}
    asked = [match_corruption(name, planned) or name for name in rules.corruptions]
    conditions = [each for each in conditions if not asked or each.corruption in asked]
    checks = [
        _incomplete(slot.model, slot.condition, "was never computed; finish the evaluation")
        for slot in run.unfinished
        if not asked or slot.corruption in asked
    ]
    checks += [
        _incomplete(
            "any model", Condition(name, 0), f"is not in the run, which has {listing(present) or 'nothing'}"
        )
        for name in asked
        if name not in present
    ]
    checks += [*_limits(run, conditions, "max", rules.maxima), *_limits(run, conditions, "min", rules.minima)]
    if baseline is not None:
        checks += _regressions(run, baseline, conditions, tolerances)
    checks = checks or [_incomplete("any model", CLEAN, "there is nothing to check")]
    return Verdict(checks, [*run.notes, *_power_notes(checks, run.basis.n)])


def _incomplete(model: str, condition: Condition, message: str) -> Check:
    return Check("complete", model, *condition, None, False, message)


def _tolerances(run: Results, asked: Mapping[str, float]) -> dict[str, float]:
    """The metrics' own tolerances, then the user's. One for a class goes before one for all classes."""
    tolerances = {key: each.tolerance for key, each in run.metrics.items() if each.tolerance is not None}
    testable = {key: each for key, each in run.metrics.items() if each.has_interval}
    for name in sorted(asked, key=testable.__contains__):
        if asked[name] < 0:
            raise InputError(f"The tolerance for {name} must be 0 or more, whichever way is worse.")
        tolerances |= {
            each.name: asked[name] for each in metrics_named([name], testable, "metric for a tolerance")
        }
    return tolerances


def _limits(
    run: Results, conditions: Sequence[Condition], kind: Literal["max", "min"], limits: Mapping[str, float]
) -> Iterator[Check]:
    """Check each limit on the mean over a method's seeds."""
    named = [
        (each.name, limit)
        for name, limit in limits.items()
        for each in metrics_named([name], run.metrics, "metric")
    ]
    for metric, limit in named:
        for method, condition in ((method, condition) for method in run.methods for condition in conditions):
            cells = run.cells(method, condition)
            value, within = mean_of_all(cell.values[metric] for cell in cells), False
            message = "is undefined" if cells else "is missing from the run"
            if value is not None:
                within = value <= limit if kind == "max" else value >= limit
                message = f"{value:.4f} is {'within' if within else 'beyond'} the {kind} of {limit:g}"
            yield Check(kind, method, *condition, metric, within, message, value, limit=limit)


def _regressions(
    run: Results, baseline: Results, conditions: Sequence[Condition], tolerances: Mapping[str, float]
) -> list[Check]:
    """Test for worsenings. Methods are paired by name or, if each side has just one, whatever their names."""
    pairs = [(method, method) for method in {**baseline.methods, **run.methods}]
    if len(run.methods) == len(baseline.methods) == 1:
        pairs = list(zip(run.methods, baseline.methods, strict=True))
    checks: list[Check] = []
    tests: list[tuple[Check, Difference, int]] = []
    for (new, old), condition in ((pair, condition) for pair in pairs for condition in conditions):
        ours, theirs = by_seed(run, new, condition), by_seed(baseline, old, condition)
        if not (ours and theirs):
            checks.append(_incomplete(new, condition, f"is missing from the {'baseline' if ours else 'run'}"))
            continue
        if len(ours) < len(theirs):
            checks.append(
                _incomplete(
                    new, condition, f"has {len(ours)} seed(s) in the run but {len(theirs)} in the baseline"
                )
            )
        for metric, tolerance in tolerances.items():
            check = Check("regression", new, *condition, metric, False, "is undefined", limit=tolerance)
            found = difference(ours, theirs, metric, against_baseline=True)
            if found and found.uncertainty:
                tests.append((check, found, run.metrics[metric].worse_sign))
            elif found and found.groups < FEWEST_GROUPS:
                checks.append(
                    replace(check, message=f"cannot be tested on fewer than {FEWEST_GROUPS} groups of images")
                )
            else:
                checks.append(check)
    adjusted = holm([found.p_above(worse) for _, found, worse in tests])
    return checks + [_tested(*test, p, len(tests)) for test, p in zip(tests, adjusted, strict=True)]


def _tested(check: Check, found: Difference, worse: int, p: float, tests: int) -> Check:
    assert found.uncertainty is not None
    beyond = worse * found.value > (check.limit or 0)
    verdict = f"{'beyond' if beyond else 'within'} the tolerance of {check.limit:g}"
    if beyond and p >= ALPHA:
        verdict += ", but that may be noise"
    return replace(
        check,
        passed=not (beyond and p < ALPHA),
        message=f"{found.second:.4f} → {found.first:.4f}: {verdict} (p = {p:.2g})",
        value=found.first,
        baseline=found.second,
        p_holm=p,
        detectable=found.uncertainty.margin(2 * ALPHA / tests)
        + NormalDist().inv_cdf(_POWER) * found.uncertainty.error,
    )


def _power_notes(checks: Sequence[Check], images: int) -> list[str]:
    notes = []
    for metric in dict.fromkeys(check.metric for check in checks):
        tested = [check for check in checks if check.metric == metric and check.detectable is not None]
        if weak := [
            check.detectable for check in tested if check.detectable and check.detectable > (check.limit or 0)
        ]:
            notes.append(
                f"The test set ({images:,} images) is too small to detect the {metric} tolerance of "
                f"{tested[0].limit:g} in {len(weak)} of {len(tested)} cells. There a worsening must reach "
                f"up to {max(weak):.3f} to be caught 4 times in 5."
            )
    return notes
