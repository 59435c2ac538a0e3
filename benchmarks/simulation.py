"""How often the intervals cover the truth, and how often the gate errs, on simulated test sets."""

import argparse
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from worlds import HAM10000, SEPARATION, World, population, sharpening

from robustbench_med import score
from robustbench_med.analysis.differences import difference
from robustbench_med.analysis.results import Basis, CellResult, ModelResults, Results
from robustbench_med.core.conditions import Condition
from robustbench_med.gating.criteria import Rules, gate
from robustbench_med.metrics import DEFAULT_BINS, Metric
from robustbench_med.metrics.sample import checked_sample
from robustbench_med.metrics.scoring import compute, defined
from robustbench_med.tasks import DEFAULT_TASK

Logits = NDArray[np.float64]
WITH_INTERVALS = [each for each in DEFAULT_TASK.declared_metrics() if each.has_interval]
WATCHED = [each for each in DEFAULT_TASK.declared_metrics() if each.tolerance is not None]
SEEDS = (1, 2, 3)


def measured(world: World, logits: Logits, metrics: Sequence[Metric]) -> CellResult:
    """What `measure_cell` gives, but only of these metrics, which is several times as fast."""
    sample = checked_sample(softmax(logits, axis=1), world.labels, groups=world.groups)
    resamples = compute(sample, metrics)
    return CellResult(
        values={key: defined(each.values[0]) for key, each in resamples.items()},
        resamples=resamples,
        collapse=DEFAULT_TASK.collapse(sample),
        groups_found=DEFAULT_TASK.groups_found(sample),
        groups_by_class=dict(zip(sample.classes, sample.groups_by_class.tolist(), strict=True)),
    )


def two_models(world: World, separation: float) -> tuple[Logits, Logits]:
    """A calibrated model, and a weaker one that is too sure. They have 95% of their noise in common."""
    return world.logits(0.95, separation), 1.3 * world.logits(0.95, separation - 0.15)


@cache
def truths(separation: float) -> tuple[dict[str, float], dict[str, float]]:
    world = population(HAM10000, 1_000_000)
    first, second = (score(softmax(each, axis=1), world.labels) for each in two_models(world, separation))
    return first | {"ece": 0.0}, second


def coverage(count: int, grouped: bool, separation: float, trials: int) -> dict[tuple[str, str], list[bool]]:
    """By metric and kind, whether each interval that was given covers the truth. The recalls are pooled."""
    rng, hits = np.random.default_rng([4, count, grouped]), defaultdict(list)
    first, second = truths(separation)
    for _ in range(trials):
        world = World(rng, count, grouped, HAM10000)
        cells = [measured(world, logits, WITH_INTERVALS) for logits in two_models(world, separation)]
        for key in cells[0].resamples:
            found = difference({0: cells[1]}, {1: cells[0]}, key)
            for kind, interval, truth in (
                ("calibrated", cells[0].resamples[key].interval(), first[key]),
                ("too sure", cells[1].resamples[key].interval(), second[key]),
                ("difference", found and found.interval, second[key] - first[key]),
            ):
                if interval:
                    family = "recall" if key.startswith("recall_") else key
                    hits[family, kind].append(interval[0] <= truth <= interval[1])
    return hits


def results(seeds: Sequence[Mapping[Condition, CellResult]]) -> Results:
    """One method's results, from each seed's cells."""
    groups_by_class = next(iter(seeds[0].values())).groups_by_class
    classes = tuple(groups_by_class)
    return Results(
        basis=Basis(n=0, classes=classes, ordinal=False, bins=DEFAULT_BINS, groups_by_class=groups_by_class),
        metrics=dict(DEFAULT_TASK.metrics(classes)),
        headlines=DEFAULT_TASK.headlines(ordinal=False),
        conditions=tuple(seeds[0]),
        models=tuple(ModelResults(method="m", name="m", seed=s, cells=own) for s, own in enumerate(seeds)),
    )


def gate_rates(
    trials: int,
    grouped: bool,
    cells: int = 19,
    shares: Sequence[float] = HAM10000,
    seeds: Sequence[int] = SEEDS,
) -> dict[int, tuple[float, float]]:
    """By number of seeds, how often the gate fails an equally good model, and catches an ECE 0.05 higher.

    The test set has 3,000 images. Each cell of each model has 20% of its noise to itself. The rise is in one
    cell, and counts as caught if a check of that cell fails.
    """
    factor = sharpening(population(shares).logits(), 0.05)
    conditions = [Condition(f"corruption{index}", 1) for index in range(cells)]
    rng, failures = np.random.default_rng([2, grouped]), {count: np.zeros(2) for count in seeds}
    for _ in range(trials):
        world = World(rng, 3000, grouped, shares)
        old, new = (
            [
                {each: measured(world, world.logits(0.8), WATCHED) for each in conditions}
                for _ in range(max(seeds))
            ]
            for _ in range(2)
        )
        risen = [own | {conditions[0]: measured(world, factor * world.logits(0.8), WATCHED)} for own in new]
        for count in seeds:
            equal, worse = (gate(results(run[:count]), results(old[:count]), Rules()) for run in (new, risen))
            caught = any(not each.passed and each.corruption == "corruption0" for each in worse.checks)
            failures[count] += not equal.passed, caught
    return {count: tuple(each / trials) for count, each in failures.items()}


def lost_class_rates(trials: int, grouped: bool, seeds: Sequence[int] = SEEDS) -> dict[int, float]:
    """By number of seeds, how often the gate fails a model that has lost a class with a true recall of 0.3.

    The class has exactly 60 of 3,000 images. Only the rule for a lost class counts, since it does not depend
    on the number of cells.
    """
    shares, rare = (0.033, 0.051, 0.11, 0.02, 0.111, 0.661, 0.014), np.arange(7) == 3
    truth = population(shares)
    members = truth.logits()[truth.labels == 3]
    shift = -np.quantile(members[:, 3] - members[:, ~rare].max(axis=1), 0.7)
    rng, caught = np.random.default_rng([3, grouped]), dict.fromkeys(seeds, 0)
    for _ in range(trials):
        while ((world := World(rng, 3000, grouped, shares)).labels == 3).sum() != 60:
            pass
        old, new = (
            [
                {Condition("clean", 0): measured(world, world.logits(0.8) + each * rare, WATCHED)}
                for _ in range(max(seeds))
            ]
            for each in (shift, -30)
        )
        for count in seeds:
            checks = gate(results(new[:count]), results(old[:count]), Rules()).checks
            caught[count] += any(
                each.metric == "recall_3" and not each.passed and "lost" in each.message for each in checks
            )
    return {count: each / trials for count, each in caught.items()}


def print_coverage(trials: int) -> None:
    print(f"| Accuracy | n | Images | Of | {' | '.join(each.title for each in WITH_INTERVALS)} |")
    print("|--:|--:|---|---|" + "--:|" * len(WITH_INTERVALS))
    for separation, count, grouped in product((SEPARATION, 3.0), (400, 3000), (False, True)):
        hits = coverage(count, grouped, separation, trials)
        for kind in ("calibrated", "too sure", "difference"):
            given = [hits[each.name, kind] for each in WITH_INTERVALS]
            shares = [
                f"{100 * np.mean(own):.1f}" if len(own) >= trials / 10 else f"({sum(own)}/{len(own)})"
                for own in given
            ]
            setting = f"{truths(separation)[0]['accuracy']:.2f} | {count:,} | {_images(grouped)} | {kind}"
            print(f"| {setting} | {' | '.join(shares)} |", flush=True)


def print_gate(trials: int) -> None:
    print("| Seeds | False alarms | Rises caught | Lost classes caught |\n|--:|--:|--:|--:|")
    lost = lost_class_rates(trials, grouped=True)
    for count, (false_alarms, caught) in gate_rates(trials, grouped=True).items():
        print(f"| {count} | {false_alarms:.1%} | {caught:.1%} | {lost[count]:.1%} |", flush=True)


def _images(grouped: bool) -> str:
    return "in groups" if grouped else "independent"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "gate"])
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.part == "coverage":
        print_coverage(arguments.trials)
    else:
        print_gate(arguments.trials)


if __name__ == "__main__":
    main()
