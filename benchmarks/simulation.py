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
from robustbench_med.analysis.results import Basis, CellResult, Figures, ModelResults, Results
from robustbench_med.core.conditions import Condition
from robustbench_med.gating.criteria import Rules, gate
from robustbench_med.metrics import DEFAULT_BINS, Metric
from robustbench_med.metrics.sample import checked_sample
from robustbench_med.metrics.scoring import compute, defined
from robustbench_med.stats.intervals import Interval, Resampled
from robustbench_med.tasks import DEFAULT_TASK

Logits = NDArray[np.float64]
WITH_INTERVALS = [metric for metric in DEFAULT_TASK.declared_metrics() if metric.has_interval]
WATCHED = [metric for metric in DEFAULT_TASK.declared_metrics() if metric.tolerance is not None]
SEEDS = (1, 2, 3)


def tally(hits: list[bool], interval: Interval | None, truth: float) -> None:
    """Note whether an interval covers the truth. One that was withheld counts neither way."""
    if interval:
        low, high = interval
        hits.append(low <= truth <= high)


def percent_covered(hits: Sequence[bool], trials: int) -> str:
    """For a table: the percentage of hits or, if few trials gave an interval, their counts."""
    return f"{100 * np.mean(hits):.1f}" if len(hits) >= trials / 10 else f"({sum(hits)}/{len(hits)})"


def paired_interval(first: dict[str, Resampled], second: dict[str, Resampled], key: str) -> Interval | None:
    """The interval that `compare` gives of one model's metric less another's."""
    found = difference(
        {0: Figures(values={}, resamples=first)}, {1: Figures(values={}, resamples=second)}, key
    )
    return found and found.interval


def measured(world: World, logits: Logits, metrics: Sequence[Metric]) -> CellResult:
    """What `measure_cell` gives, but only of these metrics, which is several times as fast."""
    sample = checked_sample(softmax(logits, axis=1), world.labels, groups=world.groups)
    resamples = compute(sample, metrics)
    return CellResult(
        values={key: defined(figure.value) for key, figure in resamples.items()},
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
    """The true values of the `two_models`, by key."""
    world = population(HAM10000, 1_000_000)
    first, second = (score(softmax(logits, axis=1), world.labels) for logits in two_models(world, separation))
    return first | {"ece": 0.0}, second


def coverage(count: int, grouped: bool, separation: float, trials: int) -> dict[tuple[str, str], list[bool]]:
    """By metric and kind, whether each interval that was given covers the truth. The recalls are pooled."""
    rng, hits = np.random.default_rng([4, count, grouped]), defaultdict(list)
    true_first, true_second = truths(separation)
    for _ in range(trials):
        world = World(rng, count, grouped, HAM10000)
        models = two_models(world, separation)
        first, second = (measured(world, logits, WITH_INTERVALS).resamples for logits in models)
        for key in first:
            family = "recall" if key.startswith("recall_") else key
            true_difference = true_second[key] - true_first[key]
            tally(hits[family, "calibrated"], first[key].interval(), true_first[key])
            tally(hits[family, "too sure"], second[key].interval(), true_second[key])
            tally(hits[family, "difference"], paired_interval(second, first, key), true_difference)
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
        models=tuple(
            ModelResults(method="m", name="m", seed=seed, cells=cells) for seed, cells in enumerate(seeds)
        ),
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
    rng = np.random.default_rng([2, grouped])
    false_alarms, caught = dict.fromkeys(seeds, 0), dict.fromkeys(seeds, 0)

    def new_model(world: World) -> dict[Condition, CellResult]:
        return {condition: measured(world, world.logits(0.8), WATCHED) for condition in conditions}

    for _ in range(trials):
        world = World(rng, 3000, grouped, shares)
        old = [new_model(world) for _ in range(max(seeds))]
        equal = [new_model(world) for _ in range(max(seeds))]
        risen = [
            model | {conditions[0]: measured(world, factor * world.logits(0.8), WATCHED)} for model in equal
        ]
        for count in seeds:
            baseline = results(old[:count])
            false_alarms[count] += not gate(results(equal[:count]), baseline, Rules()).passed
            checks = gate(results(risen[:count]), baseline, Rules()).checks
            caught[count] += any(not check.passed and check.corruption == "corruption0" for check in checks)
    return {count: (false_alarms[count] / trials, caught[count] / trials) for count in seeds}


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

    def new_model(world: World, shift_of_rare: float) -> dict[Condition, CellResult]:
        return {Condition("clean", 0): measured(world, world.logits(0.8) + shift_of_rare * rare, WATCHED)}

    for _ in range(trials):
        world = World(rng, 3000, grouped, shares)
        while (world.labels == 3).sum() != 60:
            world = World(rng, 3000, grouped, shares)
        old = [new_model(world, shift) for _ in range(max(seeds))]
        new = [new_model(world, -30) for _ in range(max(seeds))]
        for count in seeds:
            checks = gate(results(new[:count]), results(old[:count]), Rules()).checks
            failed = [check for check in checks if check.metric == "recall_3" and not check.passed]
            caught[count] += any("lost" in check.message for check in failed)
    return {count: caught[count] / trials for count in seeds}


def print_coverage(trials: int) -> None:
    print(f"| Accuracy | n | Images | Of | {' | '.join(metric.title for metric in WITH_INTERVALS)} |")
    print("|--:|--:|---|---|" + "--:|" * len(WITH_INTERVALS))
    for separation, count, grouped in product((SEPARATION, 3.0), (400, 3000), (False, True)):
        hits = coverage(count, grouped, separation, trials)
        for kind in ("calibrated", "too sure", "difference"):
            shares = [percent_covered(hits[metric.name, kind], trials) for metric in WITH_INTERVALS]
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
