"""The release gate: regressions against a baseline, and absolute limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist, fmean
from typing import Literal

from robustbench_med.errors import InputError, listing, unknown
from robustbench_med.metrics import METRICS
from robustbench_med.stats.bootstrap import FEWEST_GROUPS, RESAMPLED
from robustbench_med.stats.collection import Collection
from robustbench_med.stats.differences import ALPHA, Difference, difference, estimates, holm
from robustbench_med.stats.results import Condition

DEFAULT_TOLERANCES = {"ece": 0.01, "nll": 0.02, "brier": 0.01}
_POWER = 0.8


@dataclass(frozen=True)
class Rules:
    tolerances: Mapping[str, float] = field(default_factory=dict)  # beside or in place of the default ones
    maxima: Mapping[str, float] = field(default_factory=dict)
    minima: Mapping[str, float] = field(default_factory=dict)
    corruptions: Sequence[str] = ()  # only these are checked; all if empty


@dataclass(frozen=True)
class Check:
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
        where = "clean" if self.corruption == "clean" else f"{self.corruption} {self.severity:g}"
        return f"{self.model}, {where}" + (f", {self.metric}" if self.metric else "")


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def gate(run: Collection, baseline: Collection | None, rules: Rules) -> Verdict:
    _check_rules(run, baseline, rules)
    everything = [run] if baseline is None else [baseline, run]
    conditions = [
        condition
        for condition in dict.fromkeys(condition for each in everything for condition in each.conditions)
        if not rules.corruptions or condition[0] in rules.corruptions
    ]
    checks = [
        Check(
            "complete",
            slot.model,
            slot.corruption,
            slot.severity,
            None,
            False,
            "was never computed; finish the evaluation",
        )
        for slot in run.unfinished
        if not rules.corruptions or slot.corruption in rules.corruptions
    ]
    for name in rules.corruptions:
        if name not in (found := dict.fromkeys(corruption for corruption, _ in conditions)):
            checks.append(
                Check(
                    "complete",
                    "any model",
                    name,
                    0,
                    None,
                    False,
                    f"is not in the run, which has {listing(found) or 'none of those asked for'}",
                )
            )
    checks += _limits(run, conditions, rules)
    if baseline is not None:
        checks += _regressions(run, baseline, conditions, {**DEFAULT_TOLERANCES, **rules.tolerances})
    if not checks:
        checks.append(Check("complete", "any model", "clean", 0, None, False, "there is nothing to check"))
    return Verdict(checks, _power_notes(checks, run.manifests[0].protocol.n))


def _check_rules(run: Collection, baseline: Collection | None, rules: Rules) -> None:
    if baseline is None and (rules.tolerances or not (rules.maxima or rules.minima)):
        raise InputError("Give --baseline RUN to compare with, or only --max and --min limits.")
    for metric, tolerance in rules.tolerances.items():
        if metric not in RESAMPLED:
            raise unknown("metric for a tolerance", metric, RESAMPLED)
        if tolerance < 0:
            raise InputError(f"The tolerance for {metric} must be 0 or more, whichever way is worse.")
    known = [*METRICS, *(f"recall_{name}" for name in run.manifests[0].protocol.classes)]
    for metric in (*rules.maxima, *rules.minima):
        if metric not in known:
            raise unknown("metric", metric, known)


def _limits(run: Collection, conditions: Sequence[Condition], rules: Rules) -> list[Check]:
    """On the mean over a method's seeds."""
    checks = []
    bounds: list[tuple[Literal["max", "min"], Mapping[str, float]]] = [
        ("max", rules.maxima),
        ("min", rules.minima),
    ]
    for kind, metric, limit in ((kind, *item) for kind, limits in bounds for item in limits.items()):
        for method, condition in ((method, condition) for method in run.methods for condition in conditions):
            values = [cell.row[metric] for cell in run.seeds(method, condition)]
            check = Check(
                kind,
                method,
                *condition,
                metric,
                False,
                "is undefined" if values else "is missing from the run",
                limit=limit,
            )
            if values and None not in values:
                value = fmean(values)
                within = value <= limit if kind == "max" else value >= limit
                message = f"{value:.4f} is {'within' if within else 'beyond'} the {kind} of {limit:g}"
                check = replace(check, passed=within, value=value, message=message)
            checks.append(check)
    return checks


def _regressions(
    run: Collection, baseline: Collection, conditions: Sequence[Condition], tolerances: Mapping[str, float]
) -> list[Check]:
    """Methods are paired by name or, if each side has just one, whatever their names."""
    single = len(run.methods) == len(baseline.methods) == 1
    pairs = (
        [(run.methods[0], baseline.methods[0])]
        if single
        else [(m, m) for m in dict.fromkeys(baseline.methods + run.methods)]
    )
    checks: list[Check] = []
    tests: list[tuple[Check, Difference, int]] = []
    for (new, old), condition in ((pair, condition) for pair in pairs for condition in conditions):
        ours, theirs = run.seeds(new, condition), baseline.seeds(old, condition)
        if not (ours and theirs):
            message = f"is missing from the {'baseline' if ours else 'run'}"
            checks.append(Check("complete", new, *condition, None, False, message))
            continue
        if len(ours) < len(theirs):
            message = f"has {len(ours)} seed(s) in the run but {len(theirs)} in the baseline"
            checks.append(Check("complete", new, *condition, None, False, message))
        for metric, tolerance in tolerances.items():
            check = Check("regression", new, *condition, metric, False, "is undefined", limit=tolerance)
            if ours[0].groups < FEWEST_GROUPS:
                checks.append(
                    replace(check, message=f"cannot be tested on fewer than {FEWEST_GROUPS} groups of images")
                )
            elif found := difference(
                estimates(ours, metric), estimates(theirs, metric), against_baseline=True
            ):
                tests.append((check, found, -1 if METRICS[metric].higher_is_better else 1))
            else:
                checks.append(check)

    for (check, found, worse), p in zip(
        tests, holm([found.p_above(worse) for _, found, worse in tests]), strict=True
    ):
        beyond = worse * found.value > (check.limit or 0)
        verdict = f"{'beyond' if beyond else 'within'} the tolerance of {check.limit:g}"
        verdict += ", but that may be noise" * (beyond and p >= ALPHA)
        checks.append(
            replace(
                check,
                passed=not (beyond and p < ALPHA),
                message=f"{found.second:.4f} → {found.first:.4f}: {verdict} (p = {p:.2g})",
                value=found.first,
                baseline=found.second,
                p_holm=p,
                detectable=found.margin(2 * ALPHA / len(tests)) + NormalDist().inv_cdf(_POWER) * found.error,
            )
        )
    return checks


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
