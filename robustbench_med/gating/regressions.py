"""The gate's checks of a run against its baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from robustbench_med.analysis.comparisons import by_seed
from robustbench_med.analysis.differences import ALPHA, BySeed, Difference, difference
from robustbench_med.analysis.means import Mean, benchmark_means, sweep_means
from robustbench_med.analysis.results import CellResult, Figures, Results
from robustbench_med.analysis.verdict import Check, Verdict
from robustbench_med.core.conditions import Condition
from robustbench_med.core.errors import listing
from robustbench_med.gating.worsenings import Evidence, OneSided, Worsening, weigh
from robustbench_med.metrics.registry import MetricInfo
from robustbench_med.stats.intervals import (
    FEWEST_GROUPS,
    NEGLIGIBLE,
    bounds_of_difference,
    widest_difference,
)

_FEWEST_FOUND = 4  # groups. A class that is found in fewer can be lost by chance


@dataclass(frozen=True)
class _Change:
    """One metric of a method against its baseline's, under a condition or in a mean."""

    check: Check  # which one it is, and the tolerance
    metric: MetricInfo
    found: Difference
    shift: Difference | None  # of the signed gap, if the metric is the size of one
    is_mean: bool
    lost_from: float  # if the run has lost the metric's class: in how many groups the baseline finds it
    is_same_model: bool  # the run has the baseline's very models, so no other test set could tell them apart

    @property
    def family(self) -> str:
        return self.metric.family or self.metric.name

    def to_test(self) -> Worsening:
        test = OneSided(self.found, self.metric.worse_sign, self.check.model, self.family, self.is_mean)
        gap = self.shift
        shifts = [replace(test, found=gap, sign=sign, family=f"{self.family} gap") for sign in (1, -1) if gap]
        return Worsening(test, shifts)

    def is_clearly_worse(self, looks: int) -> bool:
        """Whether a change that has no interval passes its tolerance even by the most cautious bounds.

        Args:
            looks: how many such changes the gate has, for which the bounds are widened.
        """
        run, baseline = (side.cautious_bounds() for side in self.found.sides)
        if self.found.sides[0].has_interval or run is None or baseline is None:
            return False
        ends = bounds_of_difference((self.found.first, run), (self.found.second, baseline), looks=looks)
        return min(self.metric.worse_sign * end for end in ends) > (self.check.limit or 0)


def regressions(
    run: Results,
    baseline: Results,
    conditions: Sequence[Condition],
    tolerances: Mapping[str, float],
    *,
    strict: bool,
) -> Verdict:
    """Test for worsenings. Methods are paired by name or, if each side has just one, whatever their names."""
    pairs = [(method, method) for method in {**baseline.methods, **run.methods}]
    if len(run.methods) == len(baseline.methods) == 1:
        pairs = list(zip(run.methods, baseline.methods, strict=True))
    found = [each for pair in pairs for each in _look(run, baseline, pair, conditions, tolerances)]
    changes = [each for each in found if isinstance(each, _Change)]
    tests = [each for each in changes if each.found.uncertainty]
    tested = list(zip(tests, weigh([each.to_test() for each in tests]), strict=True))
    looks = sum(not change.found.sides[0].has_interval for change in changes)
    decided = [_decided(change, evidence, strict, looks) for change, evidence in tested]
    not_caught = [
        each for each, check in zip(tested, decided, strict=True) if check.passed or check.undecided
    ]
    checks = [each for each in found if isinstance(each, Check)] + decided
    checks += [_decided(change, None, strict, looks) for change in changes if not change.found.uncertainty]
    return Verdict(checks, list(_power_notes(not_caught, run.basis.n)))


def _look(
    run: Results,
    baseline: Results,
    pair: tuple[str, str],
    conditions: Sequence[Condition],
    tolerances: Mapping[str, float],
) -> Iterator[Check | _Change]:
    """One method's failures that need no test, and its changes in each cell and in the means."""
    (new, old), cells = pair, {}
    for condition in conditions:
        ours, theirs = run.cells(new, condition), baseline.cells(old, condition)
        if ours and theirs:
            cells[condition] = ours, theirs
            yield from _plain_failures(new, condition, ours, theirs)
        else:
            yield Check.incomplete(new, condition, f"is missing from the {'baseline' if ours else 'run'}")
    means = [*benchmark_means(run, list(cells)), *sweep_means(run, list(cells))]
    places: list[Condition | Mean] = [
        *cells,
        *(m for m in means if m.kind == "mean" and len(m.conditions) > 1),
    ]
    is_same_model = _identities(run, new) == _identities(baseline, old) != {None}
    for place in places:
        sides = by_seed(run, new, place), by_seed(baseline, old, place)
        where = Condition(place.name, 0) if isinstance(place, Mean) else place
        for key, tolerance in tolerances.items():
            check = Check("regression", new, *where, key, False, "is undefined", limit=tolerance)
            metric = run.metrics[key]
            found = difference(_as_watched(sides[0], metric), _as_watched(sides[1], metric), key)
            if found and (found.uncertainty or metric.class_name):
                lost_from = _lost_from(key, *cells[where]) if where is place else 0
                shift, is_same = _shift(*sides, key), is_same_model and abs(found.value) < NEGLIGIBLE
                yield _Change(check, metric, found, shift, where is not place, lost_from, is_same)
            elif found and found.sides[0].groups < FEWEST_GROUPS:
                yield replace(
                    check, message=f"cannot be tested on fewer than {FEWEST_GROUPS} groups of images"
                )
            else:
                yield check


def _identities(results: Results, method: str) -> set[object]:
    """What tells a method's models, each at its threshold, from any others; None where that is not known."""
    return {model.identity and (model.identity, model.threshold) for model in results.methods.get(method, [])}


def _as_watched(side: BySeed, metric: MetricInfo) -> BySeed:
    """The figures, or their distances from the ideal of a metric that has one."""
    if metric.ideal is None:
        return side
    return {
        seed: Figures(
            values={}, resamples={metric.name: each.resamples[metric.name].distance_from(metric.ideal)}
        )
        for seed, each in side.items()
    }


def _plain_failures(
    method: str, condition: Condition, ours: Sequence[CellResult], theirs: Sequence[CellResult]
) -> Iterator[Check]:
    if len(ours) < len(theirs):
        message = f"has {len(ours)} seed(s) in the run but {len(theirs)} in the baseline"
        yield Check.incomplete(method, condition, message)
    now, before = (fmean(bool(cell.collapse) for cell in side) for side in (ours, theirs))
    if now > before and not condition.is_clean:  # there any collapse fails, with or without a baseline
        yield Check("collapse", method, *condition, None, False, f"{collapse_in(ours)}, unlike the baseline")


def collapse_in(seeds: Sequence[CellResult]) -> str | None:
    """How any of a method's seeds have collapsed under one condition; None if none has."""
    if not (collapses := [cell.collapse for cell in seeds if cell.collapse]):
        return None
    share = f" in {len(collapses)} of {len(seeds)} seeds" if len(seeds) > 1 else ""
    return f"has collapsed{share}: {listing(dict.fromkeys(collapses))}"


def _lost_from(key: str, ours: Sequence[CellResult], theirs: Sequence[CellResult]) -> float:
    """If a greater share of the run's seeds never find a class, in how many groups the baseline's do."""
    now, before = ([cell.groups_found.get(key) for cell in side] for side in (ours, theirs))
    lost = now.count(0) / len(now) > before.count(0) / len(before)
    return fmean(count or 0 for count in before) if lost else 0


def _shift(ours: BySeed, theirs: BySeed, key: str) -> Difference | None:
    """The change in the signed gap, if the metric is the size of one."""
    if not next(iter(ours.values())).resamples[key].has_sign:
        return None
    first, second = (
        {
            seed: Figures(values={}, resamples={key: each.resamples[key].signed()})
            for seed, each in side.items()
        }
        for side in (ours, theirs)
    )
    return difference(first, second, key)


def _decided(change: _Change, evidence: Evidence | None, strict: bool, looks: int) -> Check:
    """The check of a change. There is no evidence where its class is too rare for a test."""
    found, tolerance, p = change.found, change.check.limit or 0, evidence.p if evidence else None
    worsening = change.metric.worse_sign * found.value
    size = evidence.size if evidence else worsening
    bound = 0.0 if change.is_same_model else found.largest(change.metric.worse_sign)
    beyond = size > tolerance + NEGLIGIBLE
    is_significant, is_clear = p is not None and p < ALPHA, change.is_clearly_worse(looks)
    failed = change.lost_from >= _FEWEST_FOUND or (beyond and (is_significant or is_clear))
    unbounded = strict and (bound is None or bound > tolerance)
    undecided = not failed and (beyond or change.lost_from > 0 or unbounded)

    words = "no change" if abs(worsening) < NEGLIGIBLE else f"better by {-worsening:.4f}"
    if beyond and worsening <= tolerance + NEGLIGIBLE:
        words = f"the median seed is worse by {size:.4f}, beyond the tolerance of {tolerance:g}"
    elif worsening >= NEGLIGIBLE:
        words = f"worse by {worsening:.4f}, {'beyond' if beyond else 'within'} the tolerance of {tolerance:g}"
    if change.lost_from:
        words += "; the class is lost" + (" in some seeds" if found.first else "")
    elif is_clear and not is_significant:
        words += ", which is clear even from so few cases"
    elif beyond and p is not None:
        words += f"{'' if failed else ', but that may be noise'} (p = {p:.2g})"
    if undecided and min(theirs := found.seeds[1]) <= found.first <= max(theirs) and len(theirs) > 1:
        words += f"; the baseline's own seeds range from {min(theirs):.4f} to {max(theirs):.4f}"
    if undecided and (p is None or change.lost_from):
        words += ", but too few images tell"
    elif undecided and unbounded:
        words += "; it has no interval" if bound is None else f"; it may be worse by {bound:.4f}"
    of_what = "" if change.metric.ideal is None else f"its distance from {change.metric.ideal:g}, "
    return replace(
        change.check,
        passed=not (failed or (undecided and strict)),
        undecided=undecided,
        message=f"{of_what}{found.second:.4f} → {found.first:.4f}: {words}",
        value=found.first,
        baseline=found.second,
        p_holm=p,
        detectable=evidence.detectable if evidence else None,
        bound=bound,
    )


def _power_notes(tested: Sequence[tuple[_Change, Evidence]], images: int) -> Iterator[str]:
    """Where a worsening of the tolerance's size would be missed, and why: the test set, or the seeds."""
    for family in dict.fromkeys(change.family for change, _ in tested):
        own = [(e.detectable_without_seeds, c) for c, e in tested if c.family == family and not c.is_mean]
        if weak := [(needed, change) for needed, change in own if needed > (change.check.limit or 0)]:
            needed, change = max(weak, key=lambda each: each[0])
            needed = min(needed, widest_difference(change.metric.range))
            yield (
                f"The test set ({images:,} images) is too small to detect the {family} tolerance of "
                f"{change.check.limit:g} in {len(weak)} check(s). There a worsening must reach "
                f"up to {needed:.3f} to be caught 4 times in 5."
            )
    if swamped := [
        change.family
        for change, each in tested
        if each.detectable > max(2 * each.detectable_without_seeds, change.check.limit or 0)
    ]:
        yield (
            f"Seeds vary more than test sets do in {listing(dict.fromkeys(swamped))}. There a worsening "
            "is caught only if it is well beyond the spread of the seeds."
        )
